// The tensors that tools/references/components.py stores: diffusers' inputs, outputs and errors for each component.
#pragma once

#include "base/quantised.h"
#include "formats/tensor/safetensors.h"
#include "graph/ops.h"
#include "support/oracle.h"

namespace tandem::test {

class References {
 public:
  explicit References(const std::filesystem::path& file) : file_(read_safetensors(file)) {}

  /// An input of the graph that `fill` will know, cast to `dtype` if it is not made of integers.
  Value input(Builder& builder, const std::string& name, DType dtype, TensorKind kind = TensorKind::Input) const {
    const StoredTensor& stored = file_.tensors.at(name);
    const Value value = builder.input(name, stored.dtype.value(), Shape(stored.shape), kind);
    return stored.dtype == DType::I32 ? value : cast(value, dtype);
  }

  void fill(const std::string& name, std::span<std::byte> target) const {
    const StoredTensor& stored = file_.tensors.at(name);
    stored.file->read(stored.offset, target);
  }

  template <class T = float>
  Values values(const std::string& name) const {
    std::vector<T> values(file_.tensors.at(name).bytes / sizeof(T));
    fill(name, std::as_writable_bytes(std::span(values)));
    return {values.begin(), values.end()};
  }

  /// In a narrow type, twice diffusers' own error in it. In fp32 only the order of sums differs. diffusers has no 8-bit
  /// types, so for those it is its error in fp16, scaled by the bits that they lack: of 11, int8 has about 7 and fp8 4.
  /// Rotated int8 rounds both operands, which costs it one more.
  double tolerance(const std::string& name, DType dtype) const {
    if (is_quantised(dtype))
      return tolerance(name, DType::F16) / 2 * (dtype == DType::I8 ? 1 << 4 : dtype == DType::R8 ? 1 << 5 : 1 << 7);
    return dtype == DType::F32 ? 1e-4 : 2 * values(name + ".error." + std::string(name_of(dtype))).front();
  }

 private:
  TensorFile file_;
};

}  // namespace tandem::test
