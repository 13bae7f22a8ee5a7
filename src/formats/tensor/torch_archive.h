// The two kinds of file that torch.save writes: where each tensor lies, checked against the file. It reads no
// tensor's data, and runs nothing that the file asks for.
#pragma once

#include <memory>

#include "formats/tensor/tensor_file.h"

namespace tandem {

/// A zip of a pickle and its storages, as PyTorch has saved since 1.6.
TensorFile read_torch_zip(const std::shared_ptr<const File>& file);
/// The older form: five pickles, and then the storages.
TensorFile read_torch_legacy(const std::shared_ptr<const File>& file);

}  // namespace tandem
