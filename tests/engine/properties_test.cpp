// Seeded draws of devices, caps, maps and requests. TANDEM_TEST_CASES=1000 makes a soak of it.
#include <numeric>
#include <random>

#include "base/system.h"
#include "base/text.h"
#include "engine/harness.h"
#include "plan/search/candidate.h"
#include "support/configs.h"

namespace tandem {
namespace {

class Properties : public test::EngineTest, public ::testing::WithParamInterface<int> {
 protected:
  int draw(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[draw(0, static_cast<int>(items.size()) - 1)];
  }

  /// Keys of any depth, down to one projection of one attention.
  std::string draw_map(int slices) {
    const Graph graph =
        build_pipeline(Sdxl(test::config_of(Checkpoint::open(options.checkpoint))), {}, {.size = {64, 64}}, false);
    std::string map;
    for (int keys = draw(1, 30); keys > 0; --keys) {
      const int device = draw(-2, 2 * slices - 1);
      const std::string target = device == -2 ? "cpu" : device == -1 ? "disk" : std::to_string(device % slices);
      map += formatted("'{}': '{}',", pick(*graph.modules).path, target);
    }
    return "{" + map + "}";
  }

  /// One group of all the slices, on any mesh that they can form.
  std::string draw_mesh(int slices) {
    const Mesh mesh = pick(meshes_of(slices, 2));
    std::vector<int> ids(slices);
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::shuffle(ids, random_);
    return formatted("{{'groups': [[{}]], 'mesh': {{'cfg': {}, 'rows': {}, 'stages': {}}}}}", join(ids), mesh.cfg,
                     mesh.rows, mesh.stages);
  }

  std::vector<Request> draw_requests() {
    std::vector<Request> asked = requests(draw(1, 4), {8 * draw(8, 24), 8 * draw(8, 24)});
    const bool mixed = draw(0, 2) == 0;
    const bool hires = GetParam() % 4 == 0;
    for (Request& request : asked) {
      request.steps = draw(1, 3);
      if (hires) {
        request.hires_size = std::exchange(request.size, Size{64, 64});
        request.hires_strength = 1;
      }
      if (!mixed) continue;
      request.guidance = pick<double>({0, 4});
      request.sampler = pick<Sampler>({Sampler::Euler, Sampler::EulerAncestral, Sampler::Dpm2m, Sampler::DpmSde});
      request.size->height = pick<int>({64, request.size->height});
    }
    return asked;
  }

 private:
  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(Properties, ACaseIsRefusedUpFrontOrKeepsToItsCapsAndGivesTheSamePicture) {
  const bool on_a_mesh = GetParam() % 3 == 2;
  const int slices = on_a_mesh ? draw(2, 8) : draw(1, 4);
  std::vector<int64_t> caps(slices);
  const auto host_cap = pick<int64_t>({8 * kMiB, 16 * kMiB, kGiB});
  options.hardware.max_memory = formatted("cpu={}", host_cap);
  for (int id = 0; id < slices; ++id) {
    caps[id] = draw(5000, pick<int>({7000, 12000, 40000})) * kKiB;
    options.hardware.max_memory += formatted(",{}={}", id, caps[id]);
  }
  if (on_a_mesh) {
    options.placement.device_map = draw_mesh(slices);
  } else if (draw(0, 2) == 0) {
    options.placement.device_map = draw_map(slices);
  } else {
    options.placement.group_size = draw(0, slices);
    const auto name =
        pick<std::string>({"auto", "replicate", "rows", "shard", "shard", "sequential", "balanced_low_0"});
    (name == "sequential" || name == "balanced_low_0" ? options.placement.device_map : options.placement.mode) = name;
  }
  const std::vector<Request> asked = draw_requests();
  SCOPED_TRACE(formatted("{} images of {} under {} {}{} in groups of {}", asked.size(), to_string(*asked[0].size),
                         options.hardware.max_memory, options.placement.mode, options.placement.device_map,
                         options.placement.group_size));

  start(slices,
        pick<test::WatchedBackend::Peers>({test::WatchedBackend::Peers::None, test::WatchedBackend::Peers::Working}));
  engine->hardware().profiles();
  const int64_t probed = backend->slices[0].uploaded_bytes;
  try {
    expect_right_pictures(asked);
  } catch (const DoesNotFit&) {
    EXPECT_EQ(backend->slices[0].uploaded_bytes, probed);
    RecordProperty("refused", 1);
  }
  for (int id = 0; id < slices; ++id) EXPECT_LE(backend->slices[id].peak_arena_bytes, caps[id]);
  EXPECT_LE(backend->peak_host_bytes, host_cap);
}

INSTANTIATE_TEST_SUITE_P(
    , Properties,
    ::testing::Range(0, static_cast<int>(parse_integer(environment("TANDEM_TEST_CASES").value_or("")).value_or(60))));

}  // namespace
}  // namespace tandem
