#include "cluster/request_codec.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/fingerprint.h"
#include "hub/repository.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

Fingerprint fingerprint_of(ModelKind kind, const std::string& path, const std::string& variant) {
  Fingerprint fingerprint(path, variant);
  if (!fingerprint.has_files() && !is_hub_name(path))
    throw InputError("there is no {} at {}", name_of(kind), quote(path));
  return fingerprint;
}

}  // namespace

Aliases RequestCodec::files_for(Request& request, Warnings& warnings) {
  const std::scoped_lock lock(mutex_);
  loader_.refresh();
  return loader_.resolve_files(request, warnings);
}

std::string RequestCodec::pinned(const std::string& hub_name) {
  const HubName name(hub_name);
  if (name.names_a_commit()) return hub_name;
  const std::scoped_lock lock(mutex_);
  if (!commits_.contains(hub_name)) {
    HubRepository hub(hub_name, HubSettings::from_environment());
    const std::optional<std::filesystem::path> cached = hub.cached();
    commits_[hub_name] = cached ? cached->filename().string() : hub.latest().commit;
  }
  return formatted("{}@{}", name.repository, commits_.at(hub_name));
}

void RequestCodec::check(const std::string& model) {
  const std::scoped_lock lock(mutex_);
  loader_.refresh();
  loader_.model_defaults({.model = model});
  fingerprint_of(ModelKind::Checkpoint, loader_.resolver().model_path_of(model).path, variant_);
}

Message RequestCodec::pack(Request request) {
  Warnings warnings;
  const Aliases files = files_for(request, warnings);
  Message message{{{"request", to_json(request)}, {"needs", Json::array()}, {"warnings", warnings}}};
  for (const auto& [key, path] : files) {
    const Fingerprint fingerprint = fingerprint_of(key.first, path, variant_);
    Json& need = message.head["needs"].emplace_back(Json{{"kind", key.first}, {"name", key.second}});
    need.update(fingerprint.has_files() ? Json{{"quick", fingerprint.quick()}, {"whole", fingerprint.whole()}}
                                        : Json{{"hub", pinned(path)}});
  }
  for (const auto& [field, file] : attachments_of(request)) message.blobs.push_back(*file->content);
  return message;
}

std::pair<Request, Aliases> RequestCodec::unpack(const Message& message) {
  Aliases files;
  for (const Json& need : message.head.at("needs")) files[{need.at("kind"), need.at("name")}] = find(need);
  return {request_from(message.head.at("request"), [&](size_t index) { return message.blobs.at(index); }), files};
}

std::string RequestCodec::find(const Json& need) {
  const ModelKind kind = need.at("kind");
  const std::string name = need.at("name");
  std::unique_lock lock(mutex_);
  loader_.refresh();
  std::vector<std::string> paths = loader_.resolver().list_paths(kind);
  lock.unlock();

  if (need.contains("hub")) {
    const std::string wanted = need.at("hub");
    // A worker that follows a branch takes the server's revision of it.
    const auto offers = [&](const std::string& path) {
      if (!is_hub_name(path) || HubName(path).repository != HubName(wanted).repository) return false;
      return !HubName(path).is_pinned || pinned(path) == wanted;
    };
    if (std::ranges::any_of(paths, offers)) return wanted;
    throw UnknownName("it has no {} {}", name_of(kind), quote(wanted));
  }

  const std::string quick = need.at("quick");
  const std::string whole = need.at("whole");
  bool has_namesake = false;
  for (const std::string& path : paths) {
    const std::filesystem::path file = path;
    has_namesake |= file.filename() == name || file.stem() == name;
    try {
      const Fingerprint fingerprint(path, variant_);
      if (fingerprint.quick() == quick && fingerprint.whole() == whole) return path;
    } catch (const Error& unreadable) {
      log::debug("{}", unreadable.what());
    }
  }
  throw UnknownName("it has no {} with the content of {}{}", name_of(kind), quote(name),
                    has_namesake ? ": its own of that name differs in its weights, their variant or a config" : "");
}

}  // namespace tandem
