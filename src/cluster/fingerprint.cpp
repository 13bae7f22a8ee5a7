#include "cluster/fingerprint.h"

#include <future>
#include <map>
#include <mutex>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/lru_cache.h"
#include "base/system.h"
#include "formats/checksum.h"
#include "formats/tensor_file.h"
#include "jobs/digest.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// Links may form a loop.
constexpr int kDeepest = 4;
/// A smaller file is read as soon as its checksum would be.
constexpr int64_t kWorthKeepingBytes = kMiB;
constexpr int64_t kChecksumDigits = 64;

bool counts(const fs::path& file) {
  const fs::path extension = file.extension();
  return has_tensor_extension(file) || extension == ".json" || extension == ".txt" || extension == ".onnx";
}

/// By their paths within it.
std::map<std::string, fs::path> files_of(const std::string& model) {
  const fs::path root = model == "miniature" ? install_folder() / "share/tandem/miniature" : fs::path(model);
  std::error_code error;
  if (fs::is_regular_file(root, error)) return {{"", root}};
  std::map<std::string, fs::path> files;
  for (fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink, error), end;
       entry != end; entry.increment(error)) {
    const bool is_hidden = entry->path().filename().native().starts_with('.');
    if (is_hidden || entry.depth() == kDeepest) entry.disable_recursion_pending();
    if (std::error_code gone; !is_hidden && entry->is_regular_file(gone) && counts(entry->path()))
      files[entry->path().lexically_relative(root)] = entry->path();
  }
  return files;
}

std::string recall_or_read(const File& file) {
  if (file.size() < kWorthKeepingBytes) return sha256_of(file, [] {});
  const fs::path note = user_cache_folder() / "tandem/checksums" / file.identity();
  if (std::error_code absent; fs::file_size(note, absent) == kChecksumDigits) return read_text(note, kChecksumDigits);
  if (file.size() > kGiB) log::info("Reading {} once, to know it by its content.", file.path().string());
  std::string checksum = sha256_of(file, [] {});
  try {
    make_folder(note.parent_path());
    write_atomically(note, checksum);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return checksum;
}

// Threads that want the same file wait for one reading of it, and others do not wait at all.
std::string checksum_of(const fs::path& path) {
  static std::mutex mutex;
  static LruCache<std::string, std::shared_future<std::string>> known(4096);
  const File file = File::open(path);
  std::packaged_task<std::string()> reading;
  std::unique_lock lock(mutex);
  const std::shared_future<std::string> checksum = known.get(file.identity(), [&] {
    reading = std::packaged_task<std::string()>([&] { return recall_or_read(file); });
    return reading.get_future().share();
  });
  lock.unlock();
  if (reading.valid()) reading();
  try {
    return checksum.get();
  } catch (const Error&) {
    lock.lock();
    known.clear();  // The disk may do better next time.
    throw;
  }
}

}  // namespace

int64_t size_of_model(const std::string& model) {
  int64_t bytes = 0;
  std::error_code gone;
  for (const auto& [name, path] : files_of(model)) bytes += static_cast<int64_t>(fs::file_size(path, gone));
  return bytes;
}

std::string fingerprint_of_model(const std::string& model) {
  std::string listing;
  for (const auto& [name, path] : files_of(model)) listing += formatted("{} {}\n", checksum_of(path), name);
  return keyed_digest("", listing.empty() ? model : listing);
}

}  // namespace tandem
