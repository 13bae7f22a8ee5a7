// A request on its way between machines. The server names each model and adapter by content, and a worker finds its own
// copies.
#pragma once

#include <mutex>

#include "cluster/streams.h"
#include "engine/shelf.h"

namespace tandem {

/// Thread-safe. Either function may take as long as reading a model does, the first time that one is used.
class Packer {
 public:
  explicit Packer(const EngineOptions& options) : shelf_(options) {}

  /// Its head has "request" and "needs", and its blobs are the attachments.
  Message pack(Request request);
  /// With the files of this machine. One that it lacks is an UnknownName.
  std::pair<Request, Aliases> unpack(const Message& message);

 private:
  std::string find(const Json& need);

  std::mutex mutex_;
  Shelf shelf_;
};

}  // namespace tandem
