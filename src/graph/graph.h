// Everything that one image needs computed, as a static list of ops in stages. It names no device, stream or buffer.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op.h"

namespace tandem {

enum class TensorKind : uint8_t {
  Computed,
  Weight,
  Input,      ///< Given once for each image.
  StepInput,  ///< Given anew for each step of a loop.
  Output,     ///< Computed, and handed back.
  Spilled,    ///< Computed, and kept in host memory between its uses.
};

/// Some rows and columns of a checkpoint's matrix.
struct MatrixPart {
  int64_t first_row = 0, rows = 0;
  int64_t first_column = 0, columns = 0;
};

/// The checkpoint tensors that a weight is made of, one after another along its first axis.
struct WeightSource {
  std::vector<std::string> names;
  /// The shape that each has in the checkpoint. With four axes it is [out, in, height, width].
  Shape stored;
  /// Each of these 3x3 filters is folded for the phase that is its position in `names`.
  bool phases = false;
  /// Every value is multiplied by it.
  float factor = 1;
  /// What it takes of each, all of one size. Empty where it takes the whole.
  std::vector<MatrixPart> parts;

  /// The shape of what it takes of each.
  Shape taken() const { return parts.empty() ? stored : Shape{parts.front().rows, parts.front().columns}; }
};

/// Where a tensor's or an op's tokens lie in the sequence that a transformer attends over. Devices share that by runs.
struct TokenSpan {
  int64_t first = 0;
  /// Of the whole sequence. Zero for what is no part of one.
  int64_t total = 0;
};

/// Declared by whoever builds the graph, and opaque to the passes and plans.
struct InputFiller;
/// Writes an input that is the same for every image.
using ConstantWriter = std::function<void(std::span<std::byte> target)>;

struct Tensor {
  DType dtype = DType::F32;
  Shape shape;
  TensorKind kind = TensorKind::Computed;
  std::string name;                            ///< Inputs and outputs.
  std::shared_ptr<const WeightSource> source;  ///< Weights.
  std::shared_ptr<const InputFiller> filler;   ///< Inputs, but for those that are `constant`.
  std::shared_ptr<const ConstantWriter> constant;
  /// What a weight takes at other sizes of image, if that is more. Keeping room for it lets those after it stay put.
  int64_t reserved_bytes = 0;
  /// Set where a sequence begins. What is computed from it follows.
  TokenSpan span;

  int64_t bytes() const { return shape.elements() * size_of(dtype); }
  bool is_input() const { return kind == TensorKind::Input || kind == TensorKind::StepInput; }
};

/// A node of diffusers' module tree.
struct Module {
  std::string path;       ///< "unet.up_blocks.0.attentions.1"
  std::string_view type;  ///< Its class in diffusers, where people name it: "ResnetBlock2D".
  int parent = -1;
  /// The planner never cuts a block between devices, and its weights move as one.
  bool is_block = false;
};

struct Stage {
  std::string name;
  bool loops = false;
  /// It has few weights and huge activations, so it is cut by rows or not at all, and never between modules.
  bool single_site = false;
};

/// Ops are in an order in which they can run, stage by stage. Most tensors have one writer. A variable of a loop and
/// a tensor made in bands have several, and a read sees the writes before it.
struct Graph {
  std::vector<Stage> stages;
  std::vector<Tensor> tensors;
  std::vector<Op> ops;
  /// Parents come before their children. Shared, because the planner copies a graph for each plan that it tries.
  std::shared_ptr<const std::vector<Module>> modules;

  /// Adds a tensor, and returns a view of all of it.
  View add(Tensor tensor);
  View view(TensorId id) const { return View::whole(id, tensors[id].dtype, tensors[id].shape); }
  const std::string& path(const Op& op) const { return (*modules)[op.module].path; }
  bool is_weight(const View& view) const { return view && tensors[view.tensor].kind == TensorKind::Weight; }

  /// For each module, its outermost ancestor that is a block or of one of these types, or else itself.
  std::vector<int> units(std::span<const std::string> types = {}) const;
};

/// Who writes and reads each tensor, by op index.
struct Uses {
  explicit Uses(const Graph& graph);

  struct Use {
    int writer = -1;  ///< The last one.
    int writes = 0;
    int reader = -1;  ///< The last one.
    int reads = 0;
  };
  const Use& operator[](const View& view) const { return tensors[view.tensor]; }

  std::vector<Use> tensors;
};

}  // namespace tandem
