#include "backend/cuda/capture.h"

#include "backend/cuda/check.h"

namespace tandem::cuda {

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
  using EventHandle = Handle<cudaEvent_t, cudaEventDestroy>;
  EventHandle start;
  EventHandle end;
  TANDEM_CHECK(cudaEventCreate(start.out()));
  TANDEM_CHECK(cudaEventCreate(end.out()));
  // Within the graph, the events do not count the time that the host takes to launch it.
  const auto record = [](const EventHandle& event) -> Launcher {
    return [&](cudaStream_t in) { TANDEM_CHECK(cudaEventRecordWithFlags(event.get(), in, cudaEventRecordExternal)); };
  };
  std::vector<Launcher> launchers(repeats > 1 ? 1 : 0, launcher);  // A short kernel first warms the caches.
  launchers.push_back(record(start));
  launchers.insert(launchers.end(), repeats, launcher);
  launchers.push_back(record(end));
  const GraphHandle graph = capture(launchers, stream);
  TANDEM_CHECK(cudaGraphLaunch(graph.get(), stream));
  TANDEM_CHECK(cudaStreamSynchronize(stream));
  float milliseconds = 0;
  TANDEM_CHECK(cudaEventElapsedTime(&milliseconds, start.get(), end.get()));
  return milliseconds / 1e3 / repeats;
}

}  // namespace tandem::cuda
