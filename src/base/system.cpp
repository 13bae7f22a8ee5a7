#include "base/system.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "base/bytes.h"
#include "base/text.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

/// The number after `key` at the start of a line, or with no key the file's first word.
std::optional<int64_t> read_number(const fs::path& file, std::string_view key = "") {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    std::string word;
    words >> word;
    if (key.empty() || (word == key && words >> word)) return parse_integer(word);
  }
  return std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr CgroupFiles kCgroupV2{"sys/fs/cgroup", "memory.max", "memory.current", "active_file", "inactive_file"};
constexpr CgroupFiles kCgroupV1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                "total_active_file", "total_inactive_file"};

/// A limit may be set on the group or on any group above it.
void apply_cgroup(HostMemory& memory, const fs::path& root, fs::path group, const CgroupFiles& files) {
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const auto limit = read_number(folder / files.limit)) {
      const int64_t cache = read_number(folder / "memory.stat", files.active_cache).value_or(0) +
                            read_number(folder / "memory.stat", files.inactive_cache).value_or(0);
      const int64_t used = std::max<int64_t>(0, read_number(folder / files.usage).value_or(0) - cache);
      memory.total = std::min(memory.total, *limit);
      memory.available = std::clamp<int64_t>(*limit - used, 0, memory.available);
    }
    if (group.empty()) return;
  }
}

}  // namespace

std::string_view version() { return TANDEM_VERSION; }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): set only before threads start.
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::string system_message(int code) { return std::generic_category().message(code); }

fs::path install_folder() {
  // This code is in a program under bin/ or a library under lib/. The loader has no name for the program.
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&install_folder), &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool in_library = object != nullptr && object->l_name[0] != '\0';
  // The link outlasts the program's file, which an upgrade may replace under a running server.
  return (in_library ? fs::canonical(object->l_name) : fs::read_symlink("/proc/self/exe")).parent_path().parent_path();
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

fs::path user_cache_folder() {
  if (const auto folder = environment("XDG_CACHE_HOME")) return *folder;
  return fs::path(environment("HOME").value_or(fs::temp_directory_path())) / ".cache";
}

HostMemory host_memory(const fs::path& root) {
  HostMemory memory{.total = read_number(root / "proc/meminfo", "MemTotal:").value_or(0) * kKiB,
                    .available = read_number(root / "proc/meminfo", "MemAvailable:").value_or(0) * kKiB};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto fields = split(line, ':');  // id:controllers:path
    if (fields.size() == 3 && (fields[1].empty() || fields[1] == "memory")) {
      apply_cgroup(memory, root, fs::path(fields[2]).relative_path(), fields[1].empty() ? kCgroupV2 : kCgroupV1);
    }
  }
  return memory;
}

bool is_wsl2() { return std::filesystem::exists("/dev/dxg"); }

}  // namespace tandem
