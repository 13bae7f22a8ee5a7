#include "formats/stored_tensor.h"

#include <functional>
#include <numeric>

#include "base/format.h"

namespace tandem {

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool StoredTensor::is_plain(DType as) const { return dtype == as; }

void StoredTensor::read(int64_t first, int64_t count, DType as, void* target) const {
  const int64_t size = size_of(dtype.value());
  if (is_plain(as)) {
    return file->read(offset + first * size, {static_cast<std::byte*>(target), static_cast<size_t>(count * size)});
  }
  std::vector<std::byte> stored(count * size);
  file->read(offset + first * size, stored);
  convert(stored.data(), *dtype, target, as, count);
}

std::string StoredTensor::identity() const { return formatted("{}@{}", file->identity(), offset); }

}  // namespace tandem
