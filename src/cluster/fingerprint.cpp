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
#include "jobs/digest.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// Hashing a smaller file is as quick as reading its cached checksum.
constexpr int64_t kMinCachedFileBytes = kMiB;
constexpr size_t kMaxKnownFiles = 4096;
constexpr int64_t kChecksumDigits = 64;
constexpr int64_t kSampleBytes = 4 * kKiB;

std::string cached_checksum(const File& file) {
  if (file.size() < kMinCachedFileBytes) return sha256_of(file, [] {});
  const fs::path cache_file = user_cache_folder() / "tandem/checksums" / file.identity();
  if (std::error_code absent; fs::file_size(cache_file, absent) == kChecksumDigits)
    return read_text(cache_file, kChecksumDigits);
  if (file.size() > kGiB) log::info("Reading {} once, to know it by its content.", file.path().string());
  std::string checksum = sha256_of(file, [] {});
  try {
    make_folder(cache_file.parent_path());
    write_atomically(cache_file, checksum);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return checksum;
}

// Threads that want the same file wait for one reading of it, and others do not wait at all.
std::string checksum_of(const fs::path& path) {
  static std::mutex mutex;
  static LruCache<std::string, std::shared_future<std::string>> known(kMaxKnownFiles);
  const File file = File::open(path);
  std::packaged_task<std::string()> reading;
  std::unique_lock lock(mutex);
  const std::shared_future<std::string> checksum = known.get(file.identity(), [&] {
    reading = std::packaged_task<std::string()>([&] { return cached_checksum(file); });
    return reading.get_future().share();
  });
  lock.unlock();
  if (reading.valid()) reading();
  try {
    return checksum.get();
  } catch (const Error&) {
    lock.lock();
    known.clear();  // Failures are not cached.
    throw;
  }
}

}  // namespace

Fingerprint::Fingerprint(const std::string& model, const std::string& variant) : files_(model_files(model, variant)) {}

std::string Fingerprint::quick() const {
  std::string samples;
  for (const auto& [name, path] : files_) {
    const File file = File::open(path);
    std::string middle(std::min(kSampleBytes, file.size() / 2), '\0');
    file.read(file.size() / 2, std::as_writable_bytes(std::span(middle)));
    samples += formatted("{} {}", file.size(), middle);
  }
  return keyed_digest("", samples);
}

std::string Fingerprint::whole() const {
  std::string listing;
  for (const auto& [name, path] : files_) listing += formatted("{} {}\n", checksum_of(path), name);
  return keyed_digest("", listing);
}

}  // namespace tandem
