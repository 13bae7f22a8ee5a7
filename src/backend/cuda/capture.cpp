#include "backend/cuda/capture.h"

#include <algorithm>
#include <array>

#include "backend/cuda/check.h"

namespace tandem::cuda {
namespace {

/// The first may find the caches cold.
constexpr int kTrials = 2;

}  // namespace

GraphHandle capture(std::span<const Launcher> launchers, cudaStream_t stream) {
  Handle<cudaGraph_t, cudaGraphDestroy> graph;
  TANDEM_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  try {
    for (const Launcher& launch : launchers) launch(stream);
  } catch (...) {
    cudaStreamEndCapture(stream, graph.out());
    throw;
  }
  TANDEM_CHECK(cudaStreamEndCapture(stream, graph.out()));
  GraphHandle executable;
  TANDEM_CHECK(cudaGraphInstantiate(executable.out(), graph.get(), 0));
  return executable;
}

double measure_seconds(const Launcher& launcher, int repeats, cudaStream_t stream) {
  // Within the graph, the events do not count the time that the host takes to launch it.
  std::array<Handle<cudaEvent_t, cudaEventDestroy>, kTrials + 1> events;
  std::vector<Launcher> launchers;
  for (auto& event : events) {
    TANDEM_CHECK(cudaEventCreate(event.out()));
    if (!launchers.empty()) launchers.insert(launchers.end(), repeats, launcher);
    launchers.emplace_back(
        [&](cudaStream_t in) { TANDEM_CHECK(cudaEventRecordWithFlags(event.get(), in, cudaEventRecordExternal)); });
  }
  const GraphHandle graph = capture(launchers, stream);
  TANDEM_CHECK(cudaGraphLaunch(graph.get(), stream));
  TANDEM_CHECK(cudaStreamSynchronize(stream));
  std::array<float, kTrials> milliseconds{};
  for (int i = 0; i < kTrials; ++i)
    TANDEM_CHECK(cudaEventElapsedTime(&milliseconds[i], events[i].get(), events[i + 1].get()));
  return std::ranges::min(milliseconds) / 1e3 / repeats;
}

}  // namespace tandem::cuda
