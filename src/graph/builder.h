// Writes a Graph. A model sees only Scope and Value, and the functions of ops.h.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "graph/graph.h"

namespace tandem {

class Builder;

struct Precision {
  DType compute = DType::F32;
  /// How the large weights are held. It differs from `compute` only on a device that unpacks them.
  DType storage = DType::F32;
  /// An 8-bit type, in the place of `storage` for the layers that suit it.
  std::optional<DType> quantised;
  /// The sums between norms are held times this, so that they stay within the range of `compute`.
  float scale = 1;
  /// Products must sum in fp32 throughout, even on a card that is faster with partial sums in fp16.
  bool fp32_sums = false;

  auto operator<=>(const Precision&) const = default;
};

/// A tensor, or a part of one, in a graph that is being built.
struct Value {
  Builder* builder = nullptr;
  View view;
  /// The tensor holds the model's values times this: see `scaled`.
  float scale = 1;

  const Shape& shape() const { return view.shape; }
  DType dtype() const { return view.dtype; }
  int64_t batch() const { return view.shape[0]; }
  int64_t channels() const { return view.shape[-1]; }

  Value slice(int axis, int64_t begin, int64_t end) const { return {builder, view.slice(axis, begin, end), scale}; }
  Value reshape(const Shape& to) const { return {builder, view.reshape(to), scale}; }
  Value broadcast(const Shape& to) const { return {builder, view.broadcast(to), scale}; }
};

/// A place in the module tree, where a layer finds its weights.
struct Scope {
  Builder* builder = nullptr;
  int module = -1;
  Precision precision;

  Scope operator[](std::string_view child) const;
  Scope operator[](int64_t child) const { return (*this)[std::string_view(std::to_string(child))]; }
  /// Notes the module's class in diffusers. `type` must be a literal.
  Scope as(std::string_view type) const;
  /// The same, for a module that is a block: see `Module::is_block`.
  Scope as_block(std::string_view type) const;
  /// Adds a child that has neither weights nor ops of its own, so that a device map may name it as accelerate's do.
  void declare(std::string_view child) const;
  Scope in(Precision other) const { return {builder, module, other}; }
  /// For a layer that would lose most in eight bits, or gain least.
  Scope unquantised() const {
    Scope wide = *this;
    wide.precision.quantised.reset();
    return wide;
  }
  const std::string& path() const;

  /// The checkpoint's tensor `name`, of shape `stored`. A convolution's weight becomes [out, height, width, in],
  /// and a quantised one a matrix.
  Value weight(std::string_view name, const Shape& stored, DType dtype, float factor = 1) const;
};

class Builder {
 public:
  /// Ops from here on belong to a new stage, and to branch 0.
  void begin_stage(Stage stage);
  void begin_stage(std::string name, bool loops = false) { begin_stage(Stage{std::move(name), loops}); }
  /// Ops from here on belong to this branch.
  void begin_branch(int branch) { branch_ = branch; }

  Scope component(std::string_view name, Precision precision);
  Value input(std::string name, DType dtype, const Shape& shape, TensorKind kind = TensorKind::Input,
              std::shared_ptr<const InputFiller> filler = nullptr);
  /// A table that follows from the shapes alone. `make()` returns a vector of float or of int32_t, and is called anew
  /// for each image, so that graphs stay small.
  template <class Make>
  Value constant(const Shape& shape, const Make& make) {
    using Element = std::invoke_result_t<Make>::value_type;
    const auto write = [make](std::span<std::byte> target) {
      const std::vector<Element> values = make();
      std::ranges::copy(std::as_bytes(std::span(values)), target.begin());
    };
    return add_constant(std::is_same_v<Element, float> ? DType::F32 : DType::I32, shape, write);
  }
  void output(std::string name, const Value& value);

  /// A tensor that a later loop may `assign` to.
  Value variable(const Value& initial);
  void assign(const Value& variable, const Value& value);

  /// Says where the tokens of a whole tensor, [1, tokens, channels], lie in a sequence.
  void place_in_sequence(const Value& tokens, TokenSpan span);
  /// Joins tensors of [1, tokens, channels]. Once the graph is fused, each is computed where it belongs.
  Value concat_sequence(std::span<const Value> parts);

  /// The weight with this source, which is made on first use.
  Value weight(WeightSource source, DType dtype);
  /// Layers, by their paths, that stay in 16 bits whatever their precision asks.
  std::set<std::string> unquantised_layers;

  /// Appends an op with a new output. An op without a scope passes module -1, and joins a neighbour's.
  Value emit(OpKind kind, const Attributes& attributes, std::vector<View> inputs, DType dtype, const Shape& shape,
             int module = -1);

  Graph finish();

 private:
  friend Scope;

  Value add_constant(DType dtype, const Shape& shape, ConstantWriter write);
  int child_module(int parent, std::string_view name);
  void append(Op op);
  void adopt_modules();

  Graph graph_;
  std::vector<Module> modules_;
  std::unordered_map<std::string, int> module_by_path_;
  std::unordered_map<std::string, TensorId> weight_by_name_;
  int branch_ = 0;
};

}  // namespace tandem
