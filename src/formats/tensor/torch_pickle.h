// The tensors that a pickle from torch.save describes. It knows nothing of where their storages lie in a file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "formats/tensor/pickle.h"
#include "formats/tensor/stored_tensor.h"

namespace tandem {

struct TorchPickle {
  struct View {
    /// A key of `storages`.
    std::string storage;
    /// It has no file yet, and its offset counts from the start of the storage, inside which it lies.
    StoredTensor tensor;
  };
  struct Storage {
    int64_t bytes = 0;
    int64_t elements = 0;
  };

  /// By the keys and indices that lead to each, joined with dots. A top-level "state_dict" stands for the whole.
  std::map<std::string, View> tensors;
  /// The strings and integers, named in the same way.
  std::map<std::string, std::string> metadata;
  /// All of a known type, even those that only an optimiser's state uses.
  std::map<std::string, Storage, std::less<>> storages;
};

/// Objects other than tensors and containers are passed over. Any fault is an InputError that names `source`.
TorchPickle find_tensors(const Pickle& pickle, std::string_view source);

}  // namespace tandem
