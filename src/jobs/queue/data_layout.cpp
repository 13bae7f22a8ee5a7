#include "jobs/queue/data_layout.h"

#include <fcntl.h>
#include <sys/file.h>

#include <random>

#include "base/format.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr size_t kIdDigits = 32;

Descriptor open_folder(const fs::path& folder) {
  return Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

}  // namespace

bool DataLayout::is_id(std::string_view name) {
  return name.size() == kIdDigits && name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string DataLayout::new_id() {
  std::random_device entropy;
  std::string id;
  while (id.size() < kIdDigits) id += formatted("{:08x}", entropy());
  return id;
}

fs::path DataLayout::image(const std::string& job, int index, std::string_view extension) const {
  return images() / job / formatted("{}.{}", index, extension);
}

fs::path DataLayout::upload(const std::string& job, size_t index) const {
  return uploads() / job / std::to_string(index);
}

std::optional<Descriptor> lock_folder(const fs::path& folder, int operation) {
  Descriptor open = open_folder(folder);
  if (open && TEMP_FAILURE_RETRY(flock(open.get(), operation)) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return open;
}

// Some filesystems have no such call, and nothing better can be done on them.
void sync_folder(const fs::path& folder) {
  if (const Descriptor open = open_folder(folder); open) fsync(open.get());
}

// Some filesystems have no permissions.
void close_to_others(const fs::path& path) {
  std::error_code ignored;
  fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
}

}  // namespace tandem
