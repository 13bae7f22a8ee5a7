// Encodes a request for another machine. The server identifies each model and adapter by a hash of its content, and the
// worker finds its own copies.
#pragma once

#include <mutex>

#include "cluster/valkey_queue.h"
#include "engine/loading/model_loader.h"

namespace tandem {

/// Thread-safe. `pack` and `unpack` read a whole model the first time that it is used.
class RequestCodec {
 public:
  explicit RequestCodec(const EngineOptions& options) : variant_(options.checkpoint.variant), loader_(options) {}

  /// Throws what packing a request for this model would, without reading its weights.
  void check(const std::string& model);
  /// The message's head has "request", "needs" and "warnings", and its blobs are the attachments.
  Message pack(Request request);
  /// Returns the request with this machine's copies of its files. Throws UnknownName if one is missing.
  std::pair<Request, Aliases> unpack(const Message& message);

 private:
  /// Resolves the names in `request`, and returns every file that it needs.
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
