#include "vision/onnx.h"

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "formats/file.h"

namespace tandem {
namespace {

/// Old enough for most copies of the library, and new enough for every call made here.
constexpr uint32_t kApiVersion = 14;
constexpr unsigned kMaxThreads = 4;

/// What `api` has loaded. Destructors use this, since that may throw.
const OrtApi* loaded_api = nullptr;

const OrtApi& api() {
  static const OrtApi* const loaded = [] {
    const auto file = install_folder() / "lib/libonnxruntime.so.1";
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);  // Never closed.
    void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
    const char* reason = entry != nullptr ? "it is older than 1.14" : dlerror();  // NOLINT(concurrency-mt-unsafe)
    const auto* found =
        entry != nullptr ? reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(kApiVersion) : nullptr;
    if (found == nullptr) {
      throw Error("finding faces needs ONNX Runtime, which cannot be loaded: {}. Put it at {}, or give a ready face",
                  reason, file.string());
    }
    return loaded_api = found;
  }();
  return *loaded;
}

template <class T, auto Release>
void release(T* object) {
  (loaded_api->*Release)(object);
}

template <class T, auto Release>
using Owned = Handle<T*, release<T, Release>>;
using Tensor = Owned<OrtValue, &OrtApi::ReleaseValue>;

std::optional<std::string> failure_of(OrtStatus* result) {
  const Owned<OrtStatus, &OrtApi::ReleaseStatus> status(result);
  if (!status) return std::nullopt;
  return std::string(trim(api().GetErrorMessage(status.get())));
}

void check(OrtStatus* result) {
  if (const auto failure = failure_of(result)) throw Error("ONNX Runtime: {}", *failure);
}

/// It is never released, since a session may outlive the statics.
const OrtEnv* shared_environment() {
  static const OrtEnv* const shared = [] {
    OrtEnv* made = nullptr;
    check(api().CreateEnv(ORT_LOGGING_LEVEL_FATAL, "tandem", &made));
    check(api().DisableTelemetryEvents(made));
    return made;
  }();
  return shared;
}

OrtAllocator* allocator() {
  OrtAllocator* result = nullptr;
  check(api().GetAllocatorWithDefaultOptions(&result));
  return result;
}

template <class Getter>
std::string name_from(Getter getter, const OrtSession* session, size_t index) {
  char* name = nullptr;
  check(getter(session, index, allocator(), &name));
  std::string copy = name;
  check(api().AllocatorFree(allocator(), name));
  return copy;
}

/// Sides that the file leaves open are negative. It is empty if the input is no tensor.
std::vector<int64_t> input_shape(const OrtSession* session) {
  Owned<OrtTypeInfo, &OrtApi::ReleaseTypeInfo> type;
  check(api().SessionGetInputTypeInfo(session, 0, type.out()));
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check(api().CastTypeInfoToTensorInfo(type.get(), &tensor));
  if (tensor == nullptr) return {};
  size_t rank = 0;
  check(api().GetDimensionsCount(tensor, &rank));
  std::vector<int64_t> shape(rank);
  check(api().GetDimensions(tensor, shape.data(), rank));
  return shape;
}

/// Empty if it is not a tensor of floats.
std::vector<float> floats_of(OrtValue* value) {
  Owned<OrtTensorTypeAndShapeInfo, &OrtApi::ReleaseTensorTypeAndShapeInfo> info;
  if (failure_of(api().GetTensorTypeAndShape(value, info.out()))) return {};
  ONNXTensorElementDataType type{};
  check(api().GetTensorElementType(info.get(), &type));
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) return {};
  size_t count = 0;
  void* data = nullptr;
  check(api().GetTensorShapeElementCount(info.get(), &count));
  check(api().GetTensorMutableData(value, &data));
  return {static_cast<float*>(data), static_cast<float*>(data) + count};
}

}  // namespace

void release_session(OrtSession* session) { loaded_api->ReleaseSession(session); }

OnnxModel::OnnxModel(std::filesystem::path file, Signature signature)
    : file_(std::move(file)), signature_(std::move(signature)) {
  const File opened = File::open(file_);
  std::string start(std::min<int64_t>(opened.size(), 64), '\0');
  opened.read(0, std::as_writable_bytes(std::span(start)));
  reject_lfs_pointer(file_, start);

  const OrtEnv* runtime = shared_environment();
  Owned<OrtSessionOptions, &OrtApi::ReleaseSessionOptions> options;
  check(api().CreateSessionOptions(options.out()));
  // A face is found once for each request. In between, no core should spin and no arena should hold memory.
  check(api().SetIntraOpNumThreads(options.get(), std::clamp(std::thread::hardware_concurrency(), 1U, kMaxThreads)));
  check(api().AddSessionConfigEntry(options.get(), "session.intra_op.allow_spinning", "0"));
  check(api().DisableCpuMemArena(options.get()));
  if (const auto failure = failure_of(api().CreateSession(runtime, file_.c_str(), options.get(), session_.out()))) {
    refuse(*failure);
  }
  read_signature();
}

void OnnxModel::read_signature() {
  size_t inputs = 0;
  size_t outputs = 0;
  check(api().SessionGetInputCount(session_.get(), &inputs));
  check(api().SessionGetOutputCount(session_.get(), &outputs));
  if (inputs != 1) refuse(formatted("it has {} inputs, not 1", inputs));
  if (outputs != signature_.outputs.size()) {
    refuse(formatted("the number of its outputs is {}, not {}", outputs, signature_.outputs.size()));
  }
  const std::vector<int64_t> shape = input_shape(session_.get());
  const std::vector<int64_t> wanted{1, 3, signature_.side, signature_.side};
  if (!std::ranges::equal(shape, wanted, [](int64_t side, int64_t other) { return side < 0 || side == other; })) {
    refuse(formatted("its input is [{}], not [{}]", join(shape), join(wanted)));
  }
  input_name_ = name_from(api().SessionGetInputName, session_.get(), 0);
  for (size_t i = 0; i < outputs; ++i)
    output_names_.push_back(name_from(api().SessionGetOutputName, session_.get(), i));
}

std::vector<std::vector<float>> OnnxModel::run(std::vector<float> input) const {
  const OrtMemoryInfo* memory = nullptr;
  check(api().AllocatorGetInfo(allocator(), &memory));
  const int64_t shape[] = {1, 3, signature_.side, signature_.side};
  Tensor tensor;
  check(api().CreateTensorWithDataAsOrtValue(memory, input.data(), input.size() * sizeof(float), shape,
                                             std::size(shape), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, tensor.out()));
  const OrtValue* value = tensor.get();
  const char* name = input_name_.c_str();
  std::vector<const char*> names;
  for (const std::string& output : output_names_) names.push_back(output.c_str());
  std::vector<OrtValue*> results(names.size());
  const auto failure =
      failure_of(api().Run(session_.get(), nullptr, &name, &value, 1, names.data(), names.size(), results.data()));
  const std::vector<Tensor> owned(results.begin(), results.end());
  if (failure) refuse(*failure);

  std::vector<std::vector<float>> outputs;
  for (size_t i = 0; i < owned.size(); ++i) {
    const std::vector<float>& values = outputs.emplace_back(floats_of(owned[i].get()));
    if (values.size() != signature_.outputs[i]) {
      refuse(formatted("its output {} has {} floats, not {}", i, values.size(), signature_.outputs[i]));
    }
    if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) refuse("its output is not finite");
  }
  return outputs;
}

void OnnxModel::refuse(std::string_view reason) const {
  throw InputError("{} cannot be used as {}: {}; check which file it is, or download it again", file_.string(),
                   signature_.role, reason);
}

}  // namespace tandem
