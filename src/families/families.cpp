#include "families/families.h"

#include "families/sdxl/sdxl.h"
#include "families/transformers/transformer_family.h"

namespace tandem {

// `Checkpoint::open` has refused every other family by name.
AssembledModel assemble_model(const ModelParts& parts) {
  switch (parts.checkpoint->architecture()) {
    case Architecture::Flux: return assemble_flux(parts);
    case Architecture::Flux2Klein: return assemble_klein(parts);
    case Architecture::ZImage: return assemble_z_image(parts);
    case Architecture::Sdxl: break;
  }
  return Sdxl::assemble(parts);
}

bool draws_from_a_prompt(const Checkpoint& checkpoint) {
  return checkpoint.architecture() != Architecture::Sdxl || Sdxl::draws_alone(checkpoint);
}

}  // namespace tandem
