#include "families/families.h"

#include "families/sdxl/sdxl.h"

namespace tandem {

// `Checkpoint::open` has refused every other family by name.

AssembledModel assemble_model(const ModelParts& parts) { return Sdxl::assemble(parts); }

bool draws_from_a_prompt(const Checkpoint& checkpoint) { return Sdxl::draws_alone(checkpoint); }

}  // namespace tandem
