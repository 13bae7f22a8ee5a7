// One store, and one device's resident weights, through changes of LoRA and of model.
#include <gtest/gtest.h>

#include "graph/ops.h"
#include "plan/lower/lower.h"
#include "runtime/runner.h"
#include "support/float_tensors.h"
#include "support/watched_backend.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 256;
constexpr int64_t kLayerBytes = kSide * kSide * 4;

class Switching : public ::testing::Test {
 protected:
  Switching() {
    Builder b;
    b.begin_stage("only");
    const Scope unet = b.component("unet", {});
    Value x = b.input("x", DType::F32, {1, kSide});
    for (const char* name : {"a", "b"}) x = linear(unet[name].as_block("BasicTransformerBlock"), x, kSide, false);
    b.output("y", x);
    const DeviceInfo info = backend.devices().front();
    const std::vector<DeviceProfile> profiles{{.capabilities = info.capabilities, .limit_bytes = info.free_bytes}};
    executable.plan = std::make_shared<Plan>(lower(b.finish(), profiles, {kGiB}, {}).plan.value());
    store.set_limit(kGiB);
  }

  WeightSet open_model(const std::string& name) const {
    const test::FloatTensors tensors{{"unet.a.weight", {{kSide, kSide}}}, {"unet.b.weight", {{kSide, kSide}}}};
    return {std::make_shared<TensorMap>(test::write_tensors(folder / name, tensors, DType::F16)), name};
  }

  /// It changes only the first layer.
  WeightSet with_lora(const std::string& name, double scale = 1) const {
    if (!fs::exists(folder / name))
      test::write_tensors(folder / name, {{"a.lora_up.weight", {{kSide, 2}}}, {"a.lora_down.weight", {{2, kSide}}}});
    WeightSet weights = model;
    weights.add(std::make_shared<Lora>(folder / name, model.tensors()), {.denoiser = scale});
    return weights;
  }

  std::shared_ptr<const HostWeights> prepare(const WeightSet& weights, WeightTier source) {
    WeightGroup weight_group = executable.plan->weight_groups.front();
    weight_group.source = source;
    return store.prepare(weights, executable.plan->graph, weight_group);
  }

  static std::string bytes_of(const HostWeights& supply) {
    if (const Buffer* pinned = supply.pinned()) return {reinterpret_cast<const char*>(pinned->data), kLayerBytes};
    std::string bytes(kLayerBytes, '\0');
    supply.read(0, {.data = reinterpret_cast<std::byte*>(bytes.data()), .bytes = kLayerBytes});
    return bytes;
  }

  void expect_right(const HostWeights& supply, const WeightSet& weights) {
    EXPECT_TRUE(bytes_of(supply) == bytes_of(*prepare(weights, WeightTier::Checkpoint)));
  }

  /// The file has no name, so it is found among the process's descriptors.
  int64_t offload_bytes() const {
    for (const fs::path& link : fs::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      if (fs::read_symlink(link, ignored).parent_path() == fs::canonical(folder.path()) / "offload")
        return static_cast<int64_t>(fs::file_size(link));
    }
    return 0;
  }

  int64_t bytes_uploaded_for(const WeightSet& weights) {
    backend.slices[0].uploaded_bytes = 0;
    const Runner runner(executable, weights, {&device}, store, [](int64_t) {});
    return backend.slices[0].uploaded_bytes;
  }

  test::TempFolder folder;
  test::WatchedBackend backend{1};
  WeightStore store{backend, folder / "offload"};
  OpenDevice device{backend.open(0)};
  Executable executable;
  WeightSet model = open_model("model");
};

TEST_F(Switching, UploadsOnlyTheWeightGroupsThatChange) {
  EXPECT_EQ(bytes_uploaded_for(model), 2 * kLayerBytes);
  EXPECT_EQ(bytes_uploaded_for(with_lora("ink", 0)), 0);
  EXPECT_EQ(bytes_uploaded_for(with_lora("ink")), kLayerBytes);
  EXPECT_EQ(bytes_uploaded_for(with_lora("ink")), 0);
  EXPECT_EQ(bytes_uploaded_for(with_lora("ink", 1.000001)), kLayerBytes);
  EXPECT_EQ(bytes_uploaded_for(with_lora("oil", 1.000001)), kLayerBytes);
  EXPECT_EQ(bytes_uploaded_for(model), kLayerBytes);
  EXPECT_EQ(bytes_uploaded_for(open_model("other")), 2 * kLayerBytes);
}

TEST_F(Switching, GrowsNeitherTheMemoryNorTheFile) {
  for (int i = 0; i < 12; ++i) {
    const std::string name = std::to_string(i);
    const WeightSet weights = i % 3 == 0 ? model : i % 3 == 1 ? with_lora(name) : open_model(name);
    for (const WeightTier source : {WeightTier::Host, WeightTier::Disk})
      expect_right(*prepare(weights, source), weights);
  }
  EXPECT_EQ(backend.peak_host_bytes, kLayerBytes);
  EXPECT_EQ(offload_bytes(), kLayerBytes);
}

TEST_F(Switching, LeavesVariantsInUseAlone) {
  for (const WeightTier source : {WeightTier::Host, WeightTier::Disk}) {
    const auto ink = prepare(with_lora("ink"), source);
    for (const char* name : {"oil", "wax", "oil"}) expect_right(*prepare(with_lora(name), source), with_lora(name));
    expect_right(*ink, with_lora("ink"));
    EXPECT_EQ(prepare(with_lora("ink"), source), ink);
    EXPECT_TRUE(bytes_of(*ink) != bytes_of(*prepare(model, source)));
  }
  EXPECT_EQ(backend.peak_host_bytes, 2 * kLayerBytes);
  EXPECT_EQ(offload_bytes(), 2 * kLayerBytes);
}

TEST_F(Switching, SendsAVariantPastTheLimitToTheFile) {
  store.set_limit(kLayerBytes);
  const auto plain = prepare(model, WeightTier::Host);
  expect_right(*prepare(with_lora("ink"), WeightTier::Host), with_lora("ink"));
  EXPECT_EQ(backend.peak_host_bytes, kLayerBytes);
  EXPECT_EQ(offload_bytes(), kLayerBytes);
}

}  // namespace
}  // namespace tandem
