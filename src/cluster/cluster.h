// The server's Executor in a cluster: it hands images to workers through Valkey, and collects their results.
#pragma once

#include "cluster/lease_table.h"
#include "cluster/worker.h"

namespace tandem {

class Cluster final : public Executor {
 public:
  /// With `has_devices`, this machine is also a worker. Throws an InputError if Valkey rejects the credentials or
  /// another server is using it. A Valkey that is not up yet is waited for.
  Cluster(WorkerOptions options, bool has_devices, const std::filesystem::path& data_folder, Queue& queue,
          StatusStore& status_store);

  void run(const Condition& should_stop) override;

  /// Asks the workers, those with the most memory first, and returns the first plan that fits.
  std::string plan(Request request, const Condition& is_abandoned) override;
  void set_mode(std::string mode) override;
  void unload() override { broadcast("unload"); }
  void load() override { broadcast("load"); }

 private:
  /// One round of the main loop. Returns false once the server has drained.
  bool poll();
  std::optional<std::string> server_conflict();
  void on_message(const Message& report);
  std::string mode();
  void broadcast(std::string_view type);
  std::optional<Json> ask(ValkeyQueue& valkey, const std::string& worker, Message query, const Condition& is_abandoned);

  WorkerOptions options_;
  bool has_devices_;
  /// The host and the data folder, so it is the same after a restart.
  std::string name_;
  StatusStore& status_store_;
  RequestCodec codec_;
  WorkerRegistry registry_;
  /// Only the thread in `run` uses these.
  ValkeyQueue valkey_;
  LeaseTable lease_table_;
  bool has_caught_up_ = false;

  std::mutex mutex_;
  /// The placement mode for all workers. Empty if each worker keeps its own.
  std::string mode_;
};

}  // namespace tandem
