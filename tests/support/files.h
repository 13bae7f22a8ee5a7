// Where tests find their files, and scratch folders that clean up after themselves.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tandem::test {

/// The checkout: $TANDEM_SOURCE_DIR for tests that were moved, else where they were built.
std::filesystem::path source_folder();
/// A file under tests/data.
std::filesystem::path data_file(std::string_view name);
std::filesystem::path miniature_folder();
/// Other projects' data, under $TANDEM_TEST_DATA. Tests that need it skip where that is not set.
std::optional<std::filesystem::path> outside_file(std::string_view name);

std::string read_file(const std::filesystem::path& file);
/// Makes the folders above it too.
void write_file(const std::filesystem::path& file, std::string_view content);

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Sets an environment variable, or with no value unsets it, until the end of the scope.
class ScopedEnvironment {
 public:
  ScopedEnvironment(std::string name, const std::optional<std::string>& value);
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ~ScopedEnvironment();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

}  // namespace tandem::test
