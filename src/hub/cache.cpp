#include "hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// Letters, digits and "_", with "-" and "." only inside.
bool is_word(std::string_view text) {
  constexpr size_t kMaxWordBytes = 96;
  const auto inner = [](char c) { return c == '-' || c == '.'; };
  const auto allowed = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || inner(c);
  };
  return !text.empty() && text.size() <= kMaxWordBytes && std::ranges::all_of(text, allowed) && !inner(text.front()) &&
         !inner(text.back());
}

std::string checked_word(std::string_view text, std::string_view what) {
  if (!is_word(text)) throw Error("the hub gave {} as {}, which cannot be a name in the cache", quote(text), what);
  return std::string(text);
}

fs::path checked_path(std::string_view file) {
  const auto unsafe = [](std::string_view part) {
    return part.empty() || part == "." || part == ".." || part.find('\0') != std::string_view::npos;
  };
  if (std::ranges::any_of(split(file, '/'), unsafe)) {
    throw Error("the hub gave {} as a file, which cannot be a name in the cache", quote(file));
  }
  return file;
}

}  // namespace

bool is_hub_name(std::string_view text) {
  if (const size_t mark = text.find('@'); mark != std::string_view::npos) {
    return is_word(text.substr(mark + 1)) && is_hub_name(text.substr(0, mark));
  }
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_word(text.substr(0, slash)) && is_word(text.substr(slash + 1)) &&
         text.find("--") == std::string_view::npos && text.find("..") == std::string_view::npos;
}

HubName::HubName(std::string_view text) : repository(text.substr(0, text.find('@'))), is_pinned(repository != text) {
  if (!is_hub_name(text)) throw InputError("{} is not a hub name; write it like owner/model", quote(text));
  if (is_pinned) revision = text.substr(repository.size() + 1);
}

bool HubName::names_a_commit() const {
  constexpr size_t kDigits = 40;
  return revision.size() == kDigits && revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

HubCache::HubCache(const fs::path& root, std::string_view name)
    : name_(name),
      folder_(root / ("models--" + join(split(name_.repository, '/'), "--"))),
      locks_(root / ".locks" / folder_.filename()) {}

std::optional<std::string> HubCache::commit() const {
  if (std::error_code absent; name_.names_a_commit()) {
    return fs::exists(snapshot(name_.revision), absent) ? std::optional(name_.revision) : std::nullopt;
  }
  const fs::path ref = folder_ / "refs" / name_.revision;
  if (std::error_code ignored; !fs::is_regular_file(ref, ignored)) return std::nullopt;
  const std::string commit(trim(read_text(ref, kKiB)));
  return is_word(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::set_commit(std::string_view commit) const {
  if (name_.names_a_commit() || this->commit() == commit) return;  // The cache may be read-only.
  make_folder(folder_ / "refs");
  write_atomically(folder_ / "refs" / name_.revision, checked_word(commit, "a commit"));
}

fs::path HubCache::snapshot(std::string_view commit) const {
  return folder_ / "snapshots" / checked_word(commit, "a commit");
}

fs::path HubCache::snapshot_file(std::string_view commit, std::string_view file) const {
  return snapshot(commit) / checked_path(file);
}

fs::path HubCache::blob(std::string_view etag) const { return folder_ / "blobs" / checked_word(etag, "an ETag"); }

Descriptor HubCache::lock(std::string_view etag, const std::function<void()>& on_wait) const {
  const fs::path file = locks_ / (checked_word(etag, "an ETag") + ".lock");
  make_folder(locks_);
  Descriptor descriptor(::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!descriptor) {
    throw Error("cannot write {}: {}; point HF_HUB_CACHE at a folder of your own", file.string(),
                system_message(errno));
  }
  // Any other failure is a filesystem without locks. There the checksum still catches two writers at once.
  for (int attempt = 0; flock(descriptor.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++attempt) {
    if (attempt == 0) log::info("waiting for another program that is downloading the same file");
    on_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return descriptor;
}

void HubCache::link(std::string_view etag, std::string_view commit, std::string_view file) const {
  const fs::path place = snapshot_file(commit, file);
  make_folder(place.parent_path());
  std::error_code error;
  fs::remove(place, error);  // A link whose blob was deleted.
  fs::create_symlink(blob(etag).lexically_relative(place.parent_path()), place, error);
  // On a filesystem without links, the snapshot holds the file itself.
  if (error) fs::rename(blob(etag), place, error);
  if (error) throw Error("cannot write {}: {}", place.string(), error.message());
}

}  // namespace tandem
