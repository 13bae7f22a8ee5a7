// What /metrics tells Prometheus.
#pragma once

#include <memory>

#include "jobs/queue/queue.h"
#include "jobs/status_store.h"

namespace prometheus {
class Registry;
}

namespace tandem {

/// Thread-safe.
class Metrics {
 public:
  Metrics();

  void count_image(const std::string& key, double seconds);
  void count_seconds(const std::string& key, double seconds);
  void count_job(const JobSummary& ended);
  std::string text(const EngineStatus& status, Queue& queue) const;

 private:
  std::shared_ptr<prometheus::Registry> totals_;
};

}  // namespace tandem
