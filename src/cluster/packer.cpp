#include "cluster/packer.h"

#include "base/log.h"
#include "base/text.h"
#include "cluster/fingerprint.h"
#include "formats/hub.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

Fingerprint fingerprint_of(ModelKind kind, const std::string& path, const std::string& variant) {
  Fingerprint print(path, variant);
  if (!print.has_files() && !is_hub_name(path)) throw InputError("there is no {} at {}", name_of(kind), quote(path));
  return print;
}

}  // namespace

Aliases Packer::files_for(Request& request) {
  const std::scoped_lock lock(mutex_);
  shelf_.refresh();
  return shelf_.settle(request);
}

void Packer::check(const std::string& model) {
  Request plain{.model = model};
  for (const auto& [key, path] : files_for(plain)) fingerprint_of(key.first, path, variant_);
}

Message Packer::pack(Request request) {
  const Aliases files = files_for(request);
  Message message{{{"request", to_json(request)}, {"needs", Json::array()}}};
  for (const auto& [key, path] : files) {
    const Fingerprint print = fingerprint_of(key.first, path, variant_);
    message.head["needs"].push_back(
        {{"kind", key.first}, {"name", key.second}, {"quick", print.quick()}, {"whole", print.whole()}});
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
  const std::string quick = need.at("quick");
  const std::string whole = need.at("whole");
  std::unique_lock lock(mutex_);
  shelf_.refresh();
  std::vector<std::string> paths = shelf_.stock(kind);
  lock.unlock();

  bool has_namesake = false;
  for (const std::string& path : paths) {
    const std::filesystem::path file = path;
    has_namesake |= file.filename() == name || file.stem() == name;
    try {
      const Fingerprint print(path, variant_);
      if (print.quick() == quick && print.whole() == whole) return path;
    } catch (const Error& unreadable) {
      log::debug("{}", unreadable.what());
    }
  }
  throw UnknownName("it has no {} with the content of {}{}", name_of(kind), quote(name),
                    has_namesake ? ": its own of that name differs in its weights, their variant or a config" : "");
}

}  // namespace tandem
