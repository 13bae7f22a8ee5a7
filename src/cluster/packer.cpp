#include "cluster/packer.h"

#include "base/text.h"
#include "cluster/fingerprint.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {

Message Packer::pack(Request request) {
  std::unique_lock lock(mutex_);
  shelf_.refresh();
  const Aliases files = shelf_.settle(request);
  lock.unlock();

  Message message{{{"request", to_json(request)}, {"needs", Json::array()}}};
  for (const auto& [key, path] : files) {
    message.head["needs"].push_back({{"kind", key.first},
                                     {"name", key.second},
                                     {"bytes", size_of_model(path)},
                                     {"fingerprint", fingerprint_of_model(path)}});
  }
  for (const auto& [field, file] : attachments_of(request)) message.blobs.push_back(*file->content);
  return message;
}

std::pair<Request, Aliases> Packer::unpack(const Message& message) {
  Aliases files;
  for (const Json& need : message.head.at("needs")) files[{need.at("kind"), need.at("name")}] = find(need);
  return {request_from(message.head.at("request"), [&](size_t index) { return message.blobs.at(index); }), files};
}

std::string Packer::find(const Json& need) {
  const ModelKind kind = need.at("kind");
  const std::string name = need.at("name");
  const int64_t bytes = need.at("bytes");
  const std::string fingerprint = need.at("fingerprint");
  std::unique_lock lock(mutex_);
  shelf_.refresh();
  std::vector<std::string> paths = shelf_.stock(kind);
  lock.unlock();

  // Most checkpoints have the same size, and the one with the same name is the likeliest.
  std::ranges::stable_partition(paths, [&](const std::string& path) { return path.find(name) != std::string::npos; });
  for (const std::string& path : paths) {
    if (size_of_model(path) == bytes && fingerprint_of_model(path) == fingerprint) return path;
  }
  throw UnknownName("it has no {} with the content of {}", name_of(kind), quote(name));
}

}  // namespace tandem
