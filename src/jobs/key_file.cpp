#include "jobs/key_file.h"

#include <openssl/rand.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/config.h"
#include "base/text.h"
#include "jobs/digest.h"

namespace tandem {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxNames = 10'000;
constexpr size_t kMaxNameBytes = 64;
constexpr int64_t kMaxFileBytes = 8 * kMiB;
constexpr size_t kSecretBytes = 24;
constexpr std::array<std::string_view, 3> kRoles = {"user", "admin", "metrics"};

/// A name goes into logs, the metrics' labels and links as it is.
void check_name(const std::string& name) {
  const auto is_plain = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; };
  const auto is_allowed = [&](char c) { return is_plain(c) || std::string_view(".-_@").find(c) != std::string::npos; };
  if (name.empty() || name.size() > kMaxNameBytes || !is_plain(name[0]) || !std::ranges::all_of(name, is_allowed)) {
    throw InputError("the name {}: expected up to {} of A-Z, a-z, 0-9 and . - _ @, with a letter or a digit first",
                     quote(name), kMaxNameBytes);
  }
  if (to_lower(name) == kDefaultKey) throw InputError("the name {} stands for --api-key; choose another", quote(name));
}

ApiKey* find(std::vector<ApiKey>& keys, const std::string& name) {
  const auto found = std::ranges::find(keys, to_lower(name), [](const ApiKey& key) { return to_lower(key.name); });
  return found == keys.end() ? nullptr : &*found;
}

[[noreturn]] void refuse_unknown(const std::vector<ApiKey>& keys, const std::string& name) {
  std::vector<std::string> names;
  for (const ApiKey& key : keys) {
    if (!key.is_removed()) names.push_back(key.name);
  }
  throw InputError("there is no key named {}{}", quote(name), suggestion(name, names));
}

/// Returns the secret.
std::string renew(ApiKey& key, const NewKey& wanted) {
  std::array<unsigned char, kSecretBytes> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw Error("OpenSSL has no random numbers");
  std::string secret = "tandem_" + to_hex(bytes);
  key.hash = hash_of_key(secret);
  key.created = static_cast<int64_t>(seconds_since_1970());
  key.role = wanted.role.value_or(key.role);
  if (wanted.max_images) key.max_images = wanted.max_images == 0 ? std::nullopt : wanted.max_images;
  return secret;
}

ApiKey key_from(const Json& entry) {
  ApiKey key{entry.at("name"), parse_role(entry.at("role").get<std::string>()),
             std::nullopt,     entry.at("created"),
             entry.at("hash"), entry.at("removed")};
  check_name(key.name);
  if (const Json& limit = entry.at("max_queue"); !limit.is_null()) key.max_images = limit.get<int>();
  return key;
}

}  // namespace

std::string_view name_of(Role role) { return kRoles.at(static_cast<size_t>(role)); }

Role parse_role(std::string_view text) {
  const auto* found = std::ranges::find(kRoles, to_lower(trim(text)));
  if (found == kRoles.end()) throw InputError("the role {}: expected one of {}", quote(text), join(kRoles));
  return static_cast<Role>(found - kRoles.begin());
}

std::string hash_of_key(std::string_view secret) { return keyed_digest("", secret); }

bool KeyFile::exists() const {
  std::error_code ignored;
  return std::filesystem::symlink_status(path_, ignored).type() != std::filesystem::file_type::not_found;
}

std::vector<ApiKey> KeyFile::read() const {
  if (!exists()) return {};
  const std::string text = read_text(path_, kMaxFileBytes);
  std::vector<ApiKey> keys;
  int version = 0;
  try {
    const Json file = parse_json(text, "its content");
    version = file.at("version");
    if (version == kVersion) std::ranges::transform(file.at("keys"), std::back_inserter(keys), key_from);
  } catch (const std::exception& error) {
    throw InputError("{} is damaged ({}); restore it from a backup, or delete it and add the keys again",
                     path_.string(), error.what());
  }
  if (version != kVersion) {
    throw InputError("{} has version {}, and this Tandem reads {}; upgrade Tandem", path_.string(), version, kVersion);
  }
  return keys;
}

void KeyFile::write(const std::vector<ApiKey>& keys) const {
  Json entries = Json::array();
  for (const ApiKey& key : keys) {
    entries.push_back({{"name", key.name},
                       {"role", name_of(key.role)},
                       {"max_queue", key.max_images ? Json(*key.max_images) : Json()},
                       {"created", key.created},
                       {"hash", key.hash},
                       {"removed", key.removed}});
  }
  write_atomically(path_, json_text(Json{{"version", kVersion}, {"keys", std::move(entries)}}, 2) + '\n');
  close_to_others(path_);
  // After `sudo tandem keys`, the server's own user must still be able to read it.
  if (struct stat folder{}; geteuid() == 0 && stat(path_.parent_path().c_str(), &folder) == 0)
    std::ignore = lchown(path_.c_str(), folder.st_uid, folder.st_gid);
  sync_folder(path_.parent_path());
}

std::string KeyFile::add(const NewKey& wanted) const {
  check_name(wanted.name);
  make_folder(path_.parent_path());
  const auto lock = lock_folder(path_.parent_path(), LOCK_EX);
  std::vector<ApiKey> keys = read();
  if (const ApiKey* known = find(keys, wanted.name)) {
    throw InputError("{} {} a key; choose another name, or give --replace for a new key that owns the same jobs",
                     quote(known->name), known->is_removed() ? "has had" : "has");
  }
  if (keys.size() >= kMaxNames) throw InputError("{} has reached its limit of {} names", path_.string(), kMaxNames);
  std::string secret = renew(keys.emplace_back(ApiKey{wanted.name, Role::User}), wanted);
  write(keys);
  return secret;
}

std::string KeyFile::replace(const NewKey& wanted) const {
  const auto lock = lock_folder(path_.parent_path(), LOCK_EX);
  std::vector<ApiKey> keys = read();
  ApiKey* key = find(keys, wanted.name);
  if (key == nullptr) refuse_unknown(keys, wanted.name);
  std::string secret = renew(*key, wanted);
  write(keys);
  return secret;
}

void KeyFile::remove(const std::string& name) const {
  const auto lock = lock_folder(path_.parent_path(), LOCK_EX);
  std::vector<ApiKey> keys = read();
  ApiKey* key = find(keys, name);
  if (key == nullptr || key->is_removed()) refuse_unknown(keys, name);
  key->hash.clear();
  key->removed = seconds_since_1970();
  write(keys);
}

}  // namespace tandem
