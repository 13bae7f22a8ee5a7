#include "formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <random>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// A path that cannot work is the user's input. A disk that fails is not.
[[noreturn]] void fail(std::string_view action, const fs::path& path, int code = errno) {
  constexpr std::array kBadPath = {ENOENT, ENOTDIR, EISDIR, EEXIST, EACCES, EPERM, EROFS, ELOOP, ENAMETOOLONG, ENXIO};
  const std::string message = formatted("cannot {} {}: {}", action, path.string(), system_message(code));
  if (std::ranges::find(kBadPath, code) != kBadPath.end()) throw InputError("{}", message);
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw Error("{}{}", message, full ? "; free some space there, or choose a folder on another disk" : "");
}

Descriptor open_descriptor(const fs::path& path, int flags) {
  return Descriptor(::open(path.c_str(), flags | O_CLOEXEC, 0666));
}

struct stat status_of(const Descriptor& descriptor, const fs::path& path) {
  struct stat status{};
  if (fstat(descriptor.get(), &status) != 0) fail("read", path);
  return status;
}

Descriptor open_to_read(const fs::path& path, int flags) {
  Descriptor descriptor = open_descriptor(path, O_RDONLY | flags);
  if (!descriptor) fail("read", path);
  if (S_ISDIR(status_of(descriptor, path).st_mode)) throw InputError("{} is a folder, not a file", path.string());
  return descriptor;
}

void write_all(int descriptor, std::string_view content, const fs::path& path) {
  while (!content.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor, content.data(), content.size()));
    if (count < 0) fail("write", path);
    content.remove_prefix(count);
  }
}

/// A hidden file in the folder of `target`, which is removed unless it has been renamed.
class TemporaryFile {
 public:
  explicit TemporaryFile(fs::path target) : target_(std::move(target)) {
    std::random_device random;
    path_ = target_.parent_path() / formatted(".tandem-{:08x}{:08x}.tmp", random(), random());
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const char* name() const { return path_.c_str(); }

  void fill(std::string_view content) const {
    const Descriptor descriptor = open_descriptor(path_, O_WRONLY | O_CREAT | O_EXCL);
    if (!descriptor) fail("write", target_);
    write_all(descriptor.get(), content, target_);
    // EINVAL is a filesystem that has no such call.
    if (fsync(descriptor.get()) != 0 && errno != EINVAL) fail("write", target_);
  }

 private:
  fs::path target_;
  fs::path path_;
};

/// N, for /proc/self/fd/N by any spelling of that folder.
std::optional<int64_t> descriptor_named(const fs::path& path) {
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", ignored)) return std::nullopt;
  return parse_integer(path.filename().string());
}

/// Stops at a link to an open descriptor, which is where /dev/stdout leads. The end need not exist.
fs::path follow_links(const fs::path& start) {
  constexpr int kMaxLinks = 40;
  fs::path path = start;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link || descriptor_named(path)) return path;
    path = path.parent_path() / target;
  }
  fail("write", start, ELOOP);
}

}  // namespace

File::File(Descriptor descriptor, fs::path path) : descriptor_(std::move(descriptor)), path_(std::move(path)) {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0)
    throw Error("cannot examine {}: {}", path_.string(), system_message(errno));
  identity_ = formatted("{:x}.{:x}.{:x}.{:x}.{:x}", status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                        status.st_ctim.tv_nsec);
}

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor descriptor = open_to_read(path, O_NONBLOCK);
  if (!S_ISREG(status_of(descriptor, path).st_mode)) {
    throw InputError("{} is a pipe or a device; save it as a file first", path.string());
  }
  return File(std::move(descriptor), path);
}

File File::edit(const fs::path& path) {
  Descriptor descriptor = open_descriptor(path, O_RDWR | O_CREAT);
  if (!descriptor) fail("write", path);
  return File(std::move(descriptor), path);
}

File File::scratch(const fs::path& folder) {
  make_folder(folder);
  Descriptor descriptor = open_descriptor(folder, O_RDWR | O_TMPFILE);
  if (!descriptor) {
    std::string name = folder / ".tandem-XXXXXX";
    descriptor = Descriptor(mkostemp(name.data(), O_CLOEXEC));
    if (!descriptor) fail("write", folder);
    unlink(name.c_str());
  }
  return File(std::move(descriptor), folder);
}

int64_t File::size() const { return status_of(descriptor_, path_).st_size; }

void File::read(int64_t offset, std::span<std::byte> target) const {
  const int64_t end = offset + std::ssize(target);
  while (!target.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor_.get(), target.data(), target.size(), offset));
    if (count < 0) fail("read", path_);
    if (count == 0)
      throw InputError("{} is truncated: it has {} bytes, and {} are needed", path_.string(), size(), end);
    target = target.subspan(count);
    offset += count;
  }
}

void File::write(int64_t offset, std::span<const std::byte> source) {
  while (!source.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(descriptor_.get(), source.data(), source.size(), offset));
    if (count < 0) fail("write", path_);
    source = source.subspan(count);
    offset += count;
  }
}

void File::drop_from_cache(int64_t offset, int64_t bytes) const {
  posix_fadvise(descriptor_.get(), offset, bytes, POSIX_FADV_DONTNEED);
}

void File::clear() {
  if (ftruncate(descriptor_.get(), 0) != 0) fail("write", path_);
}

void File::sync() {
  if (fsync(descriptor_.get()) != 0 && errno != EINVAL) fail("write", path_);
}

fs::path normal_path(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("make the folder", folder, error.value());
}

void reject_lfs_pointer(const fs::path& path, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository",
                     path.string());
  }
}

std::string read_text(const fs::path& path, int64_t most_bytes) {
  const Descriptor descriptor = open_to_read(path, 0);
  const auto check_size = [&](int64_t bytes) {
    if (bytes > most_bytes) {
      throw InputError("{} is larger than the limit of {}; is it the right file?", path.string(),
                       format_bytes(most_bytes));
    }
  };
  check_size(status_of(descriptor, path).st_size);

  std::string text;
  std::array<char, 64 * kKiB> block{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor.get(), block.data(), block.size()))) {
    if (count < 0) fail("read", path);
    text.append(block.data(), count);
    check_size(std::ssize(text));
  }
  reject_lfs_pointer(path, text);
  return text;
}

void write_atomically(const fs::path& path, std::string_view content) {
  const fs::path target = follow_links(path);
  if (const auto number = descriptor_named(target)) {
    // Opening it afresh would lose the position and the append mode that the shell gave it.
    write_all(static_cast<int>(*number), content, path);
    return;
  }
  struct stat before{};
  const bool exists = stat(target.c_str(), &before) == 0;
  if (exists && !S_ISREG(before.st_mode)) {
    const Descriptor descriptor = open_descriptor(target, O_WRONLY | O_NOCTTY);
    if (!descriptor) fail("write", path);
    write_all(descriptor.get(), content, path);
    return;
  }
  const TemporaryFile temporary(target);
  temporary.fill(content);
  if (exists && geteuid() == 0) std::ignore = chown(temporary.name(), before.st_uid, before.st_gid);
  if (exists) chmod(temporary.name(), before.st_mode & ACCESSPERMS);
  if (rename(temporary.name(), target.c_str()) != 0) fail("write", path);
}

bool write_new(const fs::path& path, std::string_view content) {
  if (struct stat status{}; lstat(path.c_str(), &status) == 0) return false;
  const TemporaryFile temporary(path);
  temporary.fill(content);

  if (renameat2(AT_FDCWD, temporary.name(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno == EEXIST) return false;
  // NFS has no such rename, but has hard links.
  if (link(temporary.name(), path.c_str()) == 0) return true;
  if (errno == EEXIST) return false;
  // Many FUSE filesystems have neither. There an empty file holds the name for a moment.
  if (!open_descriptor(path, O_WRONLY | O_CREAT | O_EXCL)) {
    if (errno == EEXIST) return false;
    fail("write", path);
  }
  if (rename(temporary.name(), path.c_str()) == 0) return true;
  const int code = errno;
  unlink(path.c_str());
  fail("write", path, code);
}

}  // namespace tandem
