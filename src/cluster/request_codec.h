// A request on its way between machines. The server names each model and adapter by content, and a worker finds its own
// copies.
#pragma once

#include <mutex>

#include "cluster/valkey_queue.h"
#include "engine/loading/model_loader.h"

namespace tandem {

/// Thread-safe. Either function may take as long as reading a model does, the first time that one is used.
class RequestCodec {
 public:
  explicit RequestCodec(const EngineOptions& options) : variant_(options.checkpoint.variant), loader_(options) {}

  /// Throws what packing a request for this model would, without reading its weights.
  void check(const std::string& model);
  /// Its head has "request", "needs" and "warnings", and its blobs are the attachments.
  Message pack(Request request);
  /// With the files of this machine. One that it lacks is an UnknownName.
  std::pair<Request, Aliases> unpack(const Message& message);

 private:
  /// Every file that the request needs, which it also settles.
  Aliases files_for(Request& request, Warnings& warnings);
  /// "owner/name@commit". A branch is looked up once, so that every worker draws every image from one revision.
  std::string pinned(const std::string& hub_name);
  std::string find(const Json& need);

  std::string variant_;
  std::mutex mutex_;
  ModelLoader loader_;
  std::map<std::string, std::string> commits_;
};

}  // namespace tandem
