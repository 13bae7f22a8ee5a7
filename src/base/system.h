// What the process can learn about itself and its host. Nothing here is about GPUs.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tandem {

std::string_view version();

/// An environment variable that is set and not empty.
std::optional<std::string> environment(const char* name);

/// The text for an `errno` value.
std::string system_message(int code);

/// The folder that holds bin/, lib/ and share/, wherever it has been moved.
std::filesystem::path install_folder();

std::string host_name();

bool is_wsl2();

/// $XDG_CACHE_HOME or ~/.cache. It may not exist yet.
std::filesystem::path user_cache_folder();

struct HostMemory {
  int64_t total = 0;
  /// What can be taken without swapping, reclaimable page cache included.
  int64_t available = 0;
};

/// The host's memory, within the limits of this process's cgroup. `root` is "/" outside tests.
HostMemory host_memory(const std::filesystem::path& root = "/");

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tandem
