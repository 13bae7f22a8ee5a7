#include "cli/data_dir.h"

#include "base/error.h"
#include "base/system.h"

namespace tandem::cli {

std::filesystem::path data_dir(const std::string& given) {
  if (!given.empty()) return given;
  if (const auto folder = environment("XDG_DATA_HOME")) return std::filesystem::path(*folder) / "tandem";
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / ".local/share/tandem";
  throw InputError("HOME is not set, so there is no default for --data-dir; give one");
}

}  // namespace tandem::cli
