// A server's workforce when its images are made by workers, which it meets in Valkey.
#pragma once

#include "cluster/lease_table.h"
#include "cluster/worker.h"

namespace tandem {

class Cluster final : public Executor {
 public:
  /// With `has_devices`, this machine is one of the workers. A Valkey that will never let it in, or that another server
  /// has, is an InputError. One that is not there yet is waited for.
  Cluster(WorkerOptions options, bool has_devices, const std::filesystem::path& data_folder, Queue& queue,
          StatusStore& status_store);

  void run(const Condition& should_stop) override;

  /// The answer of the roomiest worker that can make it.
  std::string plan(Request request, const Condition& is_abandoned) override;
  void set_mode(std::string mode) override;
  void unload() override { broadcast("unload"); }
  void load() override { broadcast("load"); }

 private:
  /// Whether any work is left.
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
  /// For `run` alone.
  ValkeyQueue valkey_;
  LeaseTable lease_table_;
  bool has_caught_up_ = false;

  std::mutex mutex_;
  /// Empty while each worker keeps its own.
  std::string mode_;
};

}  // namespace tandem
