// Several tensors seen as one.
#include <algorithm>

#include "formats/tensor/encoding.h"
#include "formats/tensor/stored_tensor.h"

namespace tandem {
namespace {

class StackedRows : public Encoding {
 public:
  explicit StackedRows(std::vector<StoredTensor> parts) : parts_(std::move(parts)) {}

  void decode(int64_t first, std::span<float> values) const override {
    while (!values.empty()) {
      const auto [part, place] = locate(first);
      const int64_t count = std::min(std::ssize(values), part->elements() - place);
      part->read(place, count, DType::F32, values.data());
      values = values.subspan(count);
      first += count;
    }
  }

  std::string identity() const override {
    std::string text;
    for (const StoredTensor& part : parts_) text += part.identity() + ";";
    return text;
  }

  bool has_rotated_rows(int64_t columns) const override {
    return std::ranges::all_of(
        parts_, [&](const StoredTensor& part) { return part.is_rotated_int8() && part.shape[1] == columns; });
  }

  float read_codes(int64_t first, std::span<int8_t> codes) const override {
    const auto [part, place] = locate(first);
    return part->read_rotated_row(place / part->shape[1], place % part->shape[1], codes);
  }

 private:
  /// The part that holds a value, and the value's place in it.
  std::pair<const StoredTensor*, int64_t> locate(int64_t place) const {
    for (const StoredTensor& part : parts_) {
      if (place < part.elements()) return {&part, place};
      place -= part.elements();
    }
    throw Error("a read runs past the end of {}", identity());
  }

  std::vector<StoredTensor> parts_;
};

}  // namespace

StoredTensor stack_rows(std::vector<StoredTensor> parts) {
  StoredTensor whole = parts.at(0);
  whole.shape.at(0) = 0;
  for (const StoredTensor& part : parts) {
    whole.shape[0] += part.shape.at(0);
    if (part.dtype != whole.dtype) whole.dtype = DType::F32;
  }
  whole.strides.clear();
  whole.first_value = 0;
  whole.encoding = std::make_shared<const StackedRows>(std::move(parts));
  return whole;
}

}  // namespace tandem
