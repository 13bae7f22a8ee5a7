#include "backend/cuda/libraries/cudnn_graphs.h"

#include <cudnn_frontend.h>

#include <bit>
#include <cmath>

#include "backend/nvidia_driver.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/log.h"
#include "base/lru_cache.h"

namespace tandem::cuda {
namespace fe = cudnn_frontend;
namespace {

constexpr size_t kMaxGraphs = 512;
constexpr int64_t kOutputId = 100;

using GraphPointer = std::shared_ptr<fe::graph::Graph>;
using Pointers = std::unordered_map<int64_t, void*>;

/// A view as cuDNN orders its axes.
struct TensorLayout {
  std::vector<int64_t> extents;
  std::vector<int64_t> strides;
  int64_t alignment = 0;

  auto operator<=>(const TensorLayout&) const = default;

  void apply(fe::graph::Tensor_attributes& tensor, int64_t id) const {
    tensor.set_dim(extents).set_stride(strides).set_alignment(alignment).set_uid(id);
  }
};

/// All that a graph depends on. The last operand is the output.
struct Problem {
  OpKind kind;
  Attributes attributes;
  DType dtype;
  std::vector<TensorLayout> operands;
  int64_t workspace_bytes;

  auto operator<=>(const Problem&) const = default;
};

int64_t alignment_of(const Buffer& buffer) {
  return int64_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(buffer.data) | 16);
}

TensorLayout as_image(const View& view, const Buffer& buffer) {
  const Shape& s = view.shape;
  return {{s[0], s[3], s[1], s[2]}, {s[1] * s[2] * s[3], 1, s[2] * s[3], s[3]}, alignment_of(buffer)};
}

TensorLayout as_heads(const View& view, const Buffer& buffer, int64_t heads) {
  const Rows x(view);
  const int64_t width = x.columns / heads;
  return {{x.batch, heads, x.rows, width}, {x.batch_stride, width, x.row_stride, 1}, alignment_of(buffer)};
}

Problem problem_of(const Call& call, int64_t workspace_bytes) {
  const Op& op = *call.op;
  if (op.kind == OpKind::Attention) {
    Problem problem{op.kind, op.attributes, op.output.dtype, {}, workspace_bytes};
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      problem.operands.push_back(as_heads(op.inputs[i], call.inputs[i], op.attributes.heads));
    }
    problem.operands.push_back(as_heads(op.output, call.output, op.attributes.heads));
    return problem;
  }
  return {op.kind,
          op.attributes,
          op.output.dtype,
          {as_image(op.inputs[kInput], call.inputs[kInput]), as_image(op.inputs[kWeight], call.inputs[kWeight]),
           as_image(op.output, call.output)},
          workspace_bytes};
}

GraphPointer describe(const Problem& problem) {
  auto graph = std::make_shared<fe::graph::Graph>();
  const DType dtype = problem.dtype;
  graph
      ->set_io_data_type(dtype == DType::F32   ? fe::DataType_t::FLOAT
                         : dtype == DType::F16 ? fe::DataType_t::HALF
                                               : fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  std::vector<std::shared_ptr<fe::graph::Tensor_attributes>> in;
  for (size_t i = 0; i + 1 < problem.operands.size(); ++i) {
    fe::graph::Tensor_attributes tensor;
    problem.operands[i].apply(tensor, static_cast<int64_t>(i) + 1);
    in.push_back(graph->tensor(tensor));
  }

  if (problem.kind == OpKind::Attention) {
    const float scale = 1 / std::sqrt(static_cast<float>(problem.operands[0].extents[3]));
    const auto attributes = fe::graph::SDPA_attributes().set_generate_stats(false).set_attn_scale(scale);
    problem.operands.back().apply(graph->sdpa(in[0], in[1], in[2], attributes)[0]->set_output(true), kOutputId);
    return graph;
  }
  const Attributes& a = problem.attributes;
  const auto out = graph->conv_fprop(in[0], in[1],
                                     fe::graph::Conv_fprop_attributes()
                                         .set_pre_padding({a.padding.top, a.padding.left})
                                         .set_post_padding({a.padding.bottom, a.padding.right})
                                         .set_stride({a.stride, a.stride})
                                         .set_dilation({1, 1}));
  problem.operands.back().apply(out->set_output(true), kOutputId);
  return graph;
}

fe::error_t build(fe::graph::Graph& graph, const Problem& problem, cudnnHandle_t handle) {
  fe::error_t status = graph.validate();
  if (status.is_good()) status = graph.build_operation_graph(handle);
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
  if (status.is_bad()) return status;

  graph.deselect_workspace_greater_than(problem.workspace_bytes);
  graph.deselect_numeric_notes(
      {fe::NumericalNote_t::NONDETERMINISTIC, fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION});
  // On fp32, tensor cores mean TF32. Compiling a convolution takes a second for each of some forty shapes.
  if (problem.dtype == DType::F32) graph.deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
  if (problem.kind == OpKind::Conv) graph.deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
  return graph.check_support();
}

}  // namespace

struct Cudnn::State {
  /// One of a graph's execution plans. The graph is null where cuDNN has no kernel.
  struct Engine {
    GraphPointer graph;
    int64_t index = 0;
  };

  /// The first that cuDNN suggests, of those that can launch here.
  Engine make(const Problem& problem, const Call& call, const Buffer& workspace) const {
    // Only some engines take a number of SMs.
    for (const int target : {sms, 0}) {
      const GraphPointer graph = describe(problem);
      if (target > 0) graph->set_sm_count(target);
      const auto report = [&](const std::string& outcome) {
        log::debug("cuDNN {} of {} for {} SMs: {}", name_of(problem.kind), to_string(problem.operands[0].extents),
                   target, outcome);
        if (outcome.find("ALLOCATION_FAILED") != std::string::npos)
          throw MemoryError("the GPU is out of memory in cuDNN");
      };
      fe::error_t supported = build(*graph, problem, handle.get());
      if (supported.is_bad()) report(supported.get_message());
      for (int64_t index = 0; supported.is_good() && index < graph->get_execution_plan_count(); ++index) {
        fe::error_t status = graph->build_plan_at_index(index);
        std::string outcome = status.get_message();
        if (status.is_good()) status = graph->get_plan_name_at_index(index, outcome);
        report(outcome);
        if (status.is_good() && can_launch(bind({graph, index}, problem, call, workspace))) return {graph, index};
      }
      if (target == 0) break;
    }
    return {};
  }

  Launcher bind(const Engine& engine, const Problem& problem, const Call& call, const Buffer& workspace) const {
    Pointers pointers = {{kOutputId, call.output.data}};
    for (size_t i = 0; i + 1 < problem.operands.size(); ++i)
      pointers[static_cast<int64_t>(i) + 1] = call.inputs[i].data;
    return [=, cudnn = handle.get()](cudaStream_t in) {
      if (cudnnSetStream(cudnn, in) != CUDNN_STATUS_SUCCESS) throw Error("cudnnSetStream failed");
      Pointers scratch = pointers;  // cuDNN adds to it.
      fe::error_t status = engine.graph->execute_plan_at_index(cudnn, scratch, workspace.data, engine.index);
      if (status.is_bad()) throw Error("cuDNN failed to launch: {}", status.get_message());
    };
  }

  Launcher launcher(const Problem& problem, const Call& call, const Buffer& workspace) {
    const Engine engine = graphs.get(problem, [&] { return make(problem, call, workspace); });
    return engine.graph ? bind(engine, problem, call, workspace) : Launcher();
  }

  int sms = 0;
  CanLaunch can_launch;
  Handle<cudnnHandle_t, cudnnDestroy> handle;
  LruCache<Problem, Engine> graphs{kMaxGraphs};
};

Cudnn::Cudnn(int sms, CanLaunch can_launch) : state_(std::make_unique<State>()) {
  state_->sms = sms;
  state_->can_launch = std::move(can_launch);
  if (cudnnGetCudartVersion() / 1000 != CUDART_VERSION / 1000) {
    throw Error("the cuDNN found is built for CUDA {}; install cuDNN 9 for CUDA 13, {}", cudnnGetCudartVersion() / 1000,
                kCpuInstead);
  }
  if (const cudnnStatus_t status = cudnnCreate(state_->handle.out()); status != CUDNN_STATUS_SUCCESS) {
    if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
      throw MemoryError("the GPU is out of memory in cudnnCreate");
    throw Error("cuDNN {} failed to start with {}; reinstall cuDNN 9 for CUDA 13, {}", cudnnGetVersion(),
                cudnnGetErrorString(status), kCpuInstead);
  }
}

Cudnn::~Cudnn() = default;

Launcher Cudnn::conv(const Call& call, const Buffer& workspace) {
  return state_->launcher(problem_of(call, workspace.bytes), call, workspace);
}

Launcher Cudnn::attention(const Call& call, const Buffer& workspace) {
  return state_->launcher(problem_of(call, workspace.bytes), call, workspace);
}

std::string Cudnn::first_engine(const Op& op, int64_t workspace_bytes, const std::string& card) {
  const Problem problem = problem_of({&op, std::vector<Buffer>(op.inputs.size())}, workspace_bytes);
  const GraphPointer graph = describe(problem);
  const auto properties = std::make_shared<fe::DeviceProperties>();
  fe::error_t status = properties->deserialize({card.begin(), card.end()});
  graph->set_device_properties(properties);
  if (status.is_good()) status = build(*graph, problem, nullptr);
  for (int64_t index = 0; status.is_good() && index < graph->get_execution_plan_count(); ++index) {
    std::string name;
    if (graph->build_plan_at_index(index).is_good() && graph->get_plan_name_at_index(index, name).is_good())
      return name;
  }
  throw Error("cuDNN has no engine for a conv of {}: {}", to_string(op.inputs[kInput].shape), status.get_message());
}

}  // namespace tandem::cuda
