#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"
#include "base/system.h"

namespace tandem::test {
namespace fs = std::filesystem;
namespace {

void set_environment(const std::string& name, const std::optional<std::string>& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): tests do this before they start threads.
  value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

}  // namespace

fs::path source_folder() { return environment("TANDEM_SOURCE_DIR").value_or(TANDEM_SOURCE_DIR); }

fs::path data_file(std::string_view name) { return source_folder() / "tests/data" / name; }

fs::path miniature_folder() { return source_folder() / "miniature/model"; }

std::optional<fs::path> outside_file(std::string_view name) {
  const std::optional<std::string> folder = environment("TANDEM_TEST_DATA");
  if (!folder) return std::nullopt;
  return fs::path(*folder) / name;
}

std::string read_file(const fs::path& file) {
  const std::ifstream in(file, std::ios::binary);
  if (!in) throw Error("cannot read {}", file.string());
  return (std::ostringstream() << in.rdbuf()).str();
}

void write_file(const fs::path& file, std::string_view content) {
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
}

TempFolder::TempFolder() {
  std::string name = fs::temp_directory_path() / "tandem-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot make {}", name);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

ScopedEnvironment::ScopedEnvironment(std::string name, const std::optional<std::string>& value)
    : name_(std::move(name)), before_(environment(name_.c_str())) {
  set_environment(name_, value);
}

ScopedEnvironment::~ScopedEnvironment() { set_environment(name_, before_); }

}  // namespace tandem::test
