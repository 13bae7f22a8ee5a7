#include "jobs/queue/data_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/bytes.h"
#include "base/log.h"
#include "base/system.h"
#include "jobs/api_error.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kReserveBytes = 4 * kMiB;
constexpr size_t kIdDigits = 32;
constexpr std::array kOwnNames = {"images",           "uploads",         "lock", "reserve", "queue.sqlite",
                                  "queue.sqlite-wal", "queue.sqlite-shm"};

bool is_id(std::string_view name) {
  return name.size() == kIdDigits && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void sync_folder(const fs::path& folder) {
  // Some filesystems have no such call, and nothing better can be done on them.
  if (const Descriptor open(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); open) fsync(open.get());
}

/// Some filesystems have no permissions, and nothing better can be done on them.
void close_to_others(const fs::path& path) {
  std::error_code ignored;
  fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
}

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

DataFolder::DataFolder(fs::path root) : root_(std::move(root)) {
  // SQLite would take an empty file for a new database, and delete its write-ahead log.
  if (std::error_code absent; has_jobs() && (fs::file_size(database(), absent) == 0 || absent)) {
    refuse_database(absent ? "is missing" : "is empty");
  }
  make_folder(root_ / "images");
  make_folder(root_ / "uploads");
  lock_ = Descriptor(::open((root_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!lock_) throw InputError("--data-dir {}: {}", root_.string(), system_message(errno));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("--data-dir {}: another server is using it; stop that one, or choose another folder",
                     root_.string());
  }
}

bool DataFolder::has_jobs() const { return has_entry(root_ / "images", is_id) || has_entry(root_ / "uploads", is_id); }

void DataFolder::refuse_database(std::string_view reason) const {
  throw InputError(
      "--data-dir {}: queue.sqlite {}, and nothing has been changed. Restore it from a backup, or rebuild it with "
      "sqlite3's .recover; or move the folder aside to start afresh, and the pictures stay in its images/",
      root_.string(), reason);
}

void DataFolder::make_private() const {
  for (const char* name : kOwnNames) close_to_others(root_ / name);
  const auto is_foreign = [](const std::string& name) { return std::ranges::count(kOwnNames, name) == 0; };
  if (!has_entry(root_, is_foreign)) close_to_others(root_);
}

std::string DataFolder::new_id() {
  std::random_device entropy;
  std::string id;
  while (id.size() < kIdDigits) id += formatted("{:08x}", entropy());
  return id;
}

fs::path DataFolder::image(const std::string& job, int index, std::string_view extension) const {
  return root_ / "images" / job / formatted("{}.{}", index, extension);
}

fs::path DataFolder::upload(const std::string& job, size_t index) const {
  return root_ / "uploads" / job / std::to_string(index);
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

int64_t DataFolder::remove_image(const std::string& job, int index, std::string_view extension) const {
  const fs::path file = image(job, index, extension);
  std::error_code absent;
  const auto bytes = static_cast<int64_t>(fs::file_size(file, absent));
  remove_tree(file);
  return absent ? 0 : bytes;
}

void DataFolder::remove_images(const std::string& job) const { remove_tree(root_ / "images" / job); }

void DataFolder::remove_uploads(const std::string& job) const { remove_tree(root_ / "uploads" / job); }

void DataFolder::remove_uploads_unless(const std::function<bool(const std::string&)>& is_needed) const {
  for (const fs::directory_entry& entry : fs::directory_iterator(root_ / "uploads")) {
    const std::string job = entry.path().filename();
    if (is_id(job) && !is_needed(job)) remove_uploads(job);
  }
}

void DataFolder::keep_reserve() const {
  const fs::path path = root_ / "reserve";
  if (std::error_code absent; fs::file_size(path, absent) == kReserveBytes) return;
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const int error = file ? posix_fallocate(file.get(), 0, kReserveBytes) : errno;
  if (error == 0) return;
  spend_reserve();
  throw ApiError(ErrorCode::StorageFailed, "cannot write to {}: {}; delete some jobs, or free other space on that disk",
                 root_.string(), system_message(error));
}

void DataFolder::spend_reserve() const { unlink((root_ / "reserve").c_str()); }

}  // namespace tandem
