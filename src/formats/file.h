// Files as bytes: positioned reads and writes, whole small files, and output that appears all at once.
// It knows no format. Nothing is mapped, because mapped pages would escape the cap on host memory.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/handle.h"

namespace tandem {

using Descriptor = Handle<int, ::close, -1>;

/// An open regular file. Any number of threads may read it, and write parts of it that do not overlap.
class File {
 public:
  /// For reading. A missing file, a folder or a pipe is an InputError.
  static File open(const std::filesystem::path& path);
  /// For reading and writing. It is made if absent, and keeps its content if not.
  static File edit(const std::filesystem::path& path);
  /// An empty file in `folder`, which is made if need be. It has no name, so even a crash leaves nothing behind.
  static File scratch(const std::filesystem::path& folder);

  /// For a scratch file, its folder.
  const std::filesystem::path& path() const { return path_; }
  int64_t size() const;
  /// As it was when opened: equal for one file under any name, and different once that has been changed or replaced.
  const std::string& identity() const { return identity_; }

  /// Fills all of `target`, or throws.
  void read(int64_t offset, std::span<std::byte> target) const;
  /// Asks the system to forget its copy of these bytes, so that the next read is from the disk.
  void drop_from_cache(int64_t offset, int64_t bytes) const;
  /// The file grows as needed.
  void write(int64_t offset, std::span<const std::byte> source);
  void clear();
  /// Returns when what was written would survive a power cut.
  void sync();

 private:
  File(Descriptor descriptor, std::filesystem::path path);

  Descriptor descriptor_;
  std::filesystem::path path_;
  std::string identity_;
};

/// Absolute, with the file's or the folder's own name as its last part, even for "." or "model/".
std::filesystem::path normal_path(const std::filesystem::path& path);

/// Makes the folders above it too. One that exists is left alone.
void make_folder(const std::filesystem::path& folder);

/// Throws an InputError if `start`, the first bytes of `path`, is the pointer that Git LFS leaves in a file's place.
void reject_lfs_pointer(const std::filesystem::path& path, std::string_view start);

/// The bytes of a file or a pipe, unchanged. More than `most_bytes` is an InputError.
std::string read_text(const std::filesystem::path& path, int64_t most_bytes);

/// Readers see the old content or all of the new. A device or a pipe is written to, and a link is followed: neither is
/// replaced. The folder must exist.
void write_atomically(const std::filesystem::path& path, std::string_view content);

/// Like `write_atomically`, but returns false where the name is taken, even by another process at the same moment.
bool write_new(const std::filesystem::path& path, std::string_view content);

}  // namespace tandem
