#include "jobs/queue/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "base/log.h"
#include "base/system.h"
#include "jobs/api_error.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kReserveBytes = 4 * kMiB;
/// With less than this beside the reserve, a new job could only fail.
constexpr uintmax_t kMinFreeBytes = kMiB;
constexpr std::array kOwnNames = {"images",           "uploads",         "lock", "reserve", "keys.json", "queue.sqlite",
                                  "queue.sqlite-wal", "queue.sqlite-shm"};

template <class Test>
bool has_entry(const fs::path& folder, const Test& test) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent),
                             [&](const fs::directory_entry& entry) { return test(entry.path().filename().string()); });
}

void remove_tree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) log::warn("cannot remove {}: {}", path.string(), error.message());
}

}  // namespace

DataFolder::DataFolder(fs::path folder) : DataLayout(std::move(folder)) {
  if (std::error_code absent; fs::exists(partial_database(), absent))
    throw InputError("--data-dir {}: it is a backup that was not finished; use another", root().string());
  // SQLite would take an empty file for a new database, and delete its write-ahead log.
  if (std::error_code absent; has_jobs() && (fs::file_size(database(), absent) == 0 || absent)) {
    refuse_database(absent ? "is missing" : "is empty");
  }
  make_folder(images());
  make_folder(uploads());
  lock_ = Descriptor(::open((root() / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock_) throw InputError("--data-dir {}: {}", root().string(), system_message(errno));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("--data-dir {}: another server is using it; stop that one, or choose another folder",
                     root().string());
  }
}

bool DataFolder::has_jobs() const { return has_entry(images(), is_id) || has_entry(uploads(), is_id); }

void DataFolder::refuse_database(std::string_view reason) const {
  throw InputError(
      "--data-dir {}: queue.sqlite {}, and nothing has been changed. Restore it from a backup, or rebuild it with "
      "sqlite3's .recover; or move the folder aside to start afresh, and the pictures stay in its images/",
      root().string(), reason);
}

void DataFolder::make_private() const {
  for (const char* name : kOwnNames) close_to_others(root() / name);
  const auto is_foreign = [](const std::string& name) { return std::ranges::count(kOwnNames, name) == 0; };
  if (!has_entry(root(), is_foreign)) close_to_others(root());
}

void DataFolder::store(const fs::path& file, std::string_view content) const {
  try {
    make_folder(file.parent_path());
    write_atomically(file, content);
  } catch (const Error& error) {
    spend_reserve();
    throw ApiError(ErrorCode::StorageFailed, "{}", error.what());
  }
  close_to_others(file);
  close_to_others(file.parent_path());
  sync_folder(file.parent_path());
  sync_folder(file.parent_path().parent_path());
}

std::optional<Descriptor> DataFolder::lock_for_removal() const { return lock_folder(images(), LOCK_EX | LOCK_NB); }

void DataFolder::remove_images(const std::string& job, const std::string& name) const {
  if (is_id(job) && !name.starts_with('.') && name.find('/') == std::string::npos) remove_tree(images() / job / name);
}

void DataFolder::remove_uploads(const std::string& job) const {
  if (is_id(job)) remove_tree(uploads() / job);
}

std::vector<std::string> DataFolder::jobs_with_uploads() const {
  std::vector<std::string> jobs;
  for (const fs::directory_entry& entry : fs::directory_iterator(uploads())) jobs.push_back(entry.path().filename());
  return jobs;
}

void DataFolder::keep_reserve() const {
  const fs::path path = root() / "reserve";
  int error = 0;
  if (std::error_code absent; fs::file_size(path, absent) != kReserveBytes) {
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    error = file ? posix_fallocate(file.get(), 0, kReserveBytes) : errno;
    if (error != 0) spend_reserve();
  }
  // A filesystem that does not know its size says that it has none.
  std::error_code unknown;
  const fs::space_info space = fs::space(root(), unknown);
  if (error == 0 && space.capacity > 0 && space.available < kMinFreeBytes) error = ENOSPC;
  if (error == 0) return;
  throw ApiError(ErrorCode::StorageFailed, "cannot write to {}: {}; delete some jobs, or free other space on that disk",
                 root().string(), system_message(error));
}

void DataFolder::spend_reserve() const { unlink((root() / "reserve").c_str()); }

}  // namespace tandem
