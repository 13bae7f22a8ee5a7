// What /metrics tells Prometheus.
#pragma once

#include <memory>

#include "jobs/status_store.h"

namespace prometheus {
class Registry;
}

namespace tandem {

/// Thread-safe.
class Metrics {
 public:
  Metrics();

  void count(const Job& ended);
  std::string text(const EngineStatus& status, int waiting_images) const;

 private:
  std::shared_ptr<prometheus::Registry> totals_;
};

}  // namespace tandem
