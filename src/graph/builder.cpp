#include "graph/builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/format.h"
#include "base/quantised.h"

namespace tandem {
namespace {

/// These prepare the next layer's input, and make it larger: a cut is cheaper before them than after.
bool leads_a_layer(OpKind kind) { return kind == OpKind::Concat || kind == OpKind::Upsample; }

Shape held_shape(const Shape& stored, DType dtype) {
  if (is_quantised(dtype)) return {stored[0], stored.elements() / stored[0] + tail_bytes(dtype)};
  return stored.rank() == 4 ? Shape{stored[0], stored[2], stored[3], stored[1]} : stored;
}

}  // namespace

Scope Scope::operator[](std::string_view child) const {
  return {builder, builder->child_module(module, child), precision};
}

Scope Scope::as(std::string_view type) const {
  builder->modules_[module].type = type;
  return *this;
}

Scope Scope::as_block(std::string_view type) const {
  builder->modules_[module].is_block = true;
  return as(type);
}

void Scope::declare(std::string_view child) const { builder->child_module(module, child); }

const std::string& Scope::path() const { return builder->modules_[module].path; }

Value Scope::weight(std::string_view name, const Shape& stored, DType dtype, float factor) const {
  return builder->weight({.names = {path() + "." + std::string(name)}, .stored = stored, .factor = factor}, dtype);
}

Value Builder::weight(WeightSource source, DType dtype) {
  std::string key = source.names.front();
  if (!source.parts.empty()) key += formatted(" {} {}", source.parts[0].first_row, source.parts[0].first_column);
  const auto [entry, is_new] =
      weight_by_name_.try_emplace(std::move(key), static_cast<TensorId>(graph_.tensors.size()));
  if (is_new) {
    const Shape each = source.taken();
    const Shape shape = held_shape(each.with(0, each[0] * std::ssize(source.names)), dtype);
    graph_.add({.dtype = dtype,
                .shape = shape,
                .kind = TensorKind::Weight,
                .source = std::make_shared<WeightSource>(std::move(source))});
  }
  return {this, graph_.view(entry->second)};
}

void Builder::begin_stage(Stage stage) {
  graph_.stages.push_back(std::move(stage));
  branch_ = 0;
}

Scope Builder::component(std::string_view name, Precision precision) {
  return {this, child_module(-1, name), precision};
}

int Builder::child_module(int parent, std::string_view name) {
  std::string path = parent < 0 ? std::string(name) : modules_[parent].path + "." + std::string(name);
  const auto [entry, is_new] = module_by_path_.try_emplace(path, static_cast<int>(modules_.size()));
  if (is_new) modules_.push_back({.path = std::move(path), .parent = parent});
  return entry->second;
}

Value Builder::input(std::string name, DType dtype, const Shape& shape, TensorKind kind,
                     std::shared_ptr<const InputFiller> filler) {
  return {
      this,
      graph_.add({.dtype = dtype, .shape = shape, .kind = kind, .name = std::move(name), .filler = std::move(filler)})};
}

// The copy is hoisted out of a loop, which would otherwise be fed the input in every step.
Value Builder::add_constant(DType dtype, const Shape& shape, ConstantWriter write) {
  const View given = graph_.add({.dtype = dtype,
                                 .shape = shape,
                                 .kind = TensorKind::Input,
                                 .constant = std::make_shared<const ConstantWriter>(std::move(write))});
  return variable({this, given});
}

void Builder::output(std::string name, const Value& value) {
  const bool is_fresh = !graph_.ops.empty() && value.view == graph_.ops.back().output &&
                        graph_.tensors[value.view.tensor].kind == TensorKind::Computed;
  Tensor& tensor = graph_.tensors[(is_fresh ? value : variable(value)).view.tensor];
  tensor.kind = TensorKind::Output;
  tensor.name = std::move(name);
}

Value Builder::variable(const Value& initial) {
  return {this, emit(OpKind::Copy, {}, {initial.view}, initial.dtype(), initial.shape()).view, initial.scale};
}

void Builder::assign(const Value& variable, const Value& value) {
  if (variable.shape() != value.shape()) {
    throw Error("assign: {} does not fit a variable of {}", to_string(value.shape()), to_string(variable.shape()));
  }
  append({.kind = OpKind::Copy, .inputs = {value.view}, .output = variable.view});
}

void Builder::place_in_sequence(const Value& tokens, TokenSpan span) { graph_.tensors[tokens.view.tensor].span = span; }

Value Builder::concat_sequence(std::span<const Value> parts) {
  int64_t tokens = 0;
  for (const Value& part : parts) tokens += part.shape()[1];
  const Value& first = parts.front();
  const View whole = graph_.add({.dtype = first.dtype(), .shape = {1, tokens, first.channels()}});
  int64_t begin = 0;
  for (const Value& part : parts) {
    const View target = whole.slice(1, begin, begin + part.shape()[1]);
    if (part.shape() != target.shape || part.dtype() != first.dtype() || part.scale != first.scale) {
      throw Error("concat_sequence of {} and {}: only their tokens may differ", to_string(first.shape()),
                  to_string(part.shape()));
    }
    append({.kind = OpKind::Copy, .attributes = {.axis = 1}, .inputs = {part.view}, .output = target});
    begin += part.shape()[1];
  }
  return {this, whole, first.scale};
}

Value Builder::emit(OpKind kind, const Attributes& attributes, std::vector<View> inputs, DType dtype,
                    const Shape& shape, int module) {
  const View output = graph_.add({.dtype = dtype, .shape = shape});
  append({.kind = kind, .attributes = attributes, .inputs = std::move(inputs), .output = output, .module = module});
  return {this, output};
}

void Builder::append(Op op) {
  if (graph_.stages.empty()) throw Error("{} comes before any stage", name_of(op.kind));
  op.stage = static_cast<int>(graph_.stages.size()) - 1;
  op.branch = branch_;
  graph_.ops.push_back(std::move(op));
}

// An op that carries on from the one before it joins that op's module, so that the two can fuse. Any other joins the
// next module in its stage, or failing that the nearest.
void Builder::adopt_modules() {
  std::vector<Op>& ops = graph_.ops;
  const auto continues = [](const Op& op, const Op& before) {
    return !leads_a_layer(op.kind) && op.stage == before.stage &&
           std::ranges::count(op.inputs, before.output.tensor, &View::tensor) > 0;
  };
  const auto inherit = [](Op& op, const Op& from) { op.module = op.module < 0 ? from.module : op.module; };
  for (size_t i = 1; i < ops.size(); ++i) {
    if (continues(ops[i], ops[i - 1])) inherit(ops[i], ops[i - 1]);
  }
  for (const bool across_stages : {false, true}) {
    for (size_t i = ops.size(); i-- > 1;) {
      if (across_stages || ops[i].stage == ops[i - 1].stage) inherit(ops[i - 1], ops[i]);
    }
    for (size_t i = 1; i < ops.size(); ++i) {
      if (across_stages || ops[i].stage == ops[i - 1].stage) inherit(ops[i], ops[i - 1]);
    }
  }
  for (Op& op : ops) op.module = op.module < 0 ? child_module(-1, "") : op.module;
}

Graph Builder::finish() {
  adopt_modules();
  graph_.modules = std::make_shared<const std::vector<Module>>(std::move(modules_));
  return std::move(graph_);
}

}  // namespace tandem
