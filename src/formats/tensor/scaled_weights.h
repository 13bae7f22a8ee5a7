// Weights in fp8 or int8 whose scales lie in other tensors of the file, as ComfyUI writes them.
#pragma once

#include <string>

#include "formats/tensor/tensor_file.h"

namespace tandem {

/// Gives each such weight its encoding, and drops the tensors that only describe it. A layer in a format that is not
/// read is an InputError that names the format. Scales whose weight is not in the file are left where they are.
void fold_scales(TensorFile& file, const std::string& source);

}  // namespace tandem
