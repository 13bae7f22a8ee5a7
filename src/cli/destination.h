// Where images go: the one file that was named, or numbered files that never overwrite.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tandem::cli {

/// Throws an InputError now, rather than after the images are made, if `folder` cannot be made or written to.
void check_writable(const std::filesystem::path& folder, std::string_view option);

/// Throws an InputError for a place where the report cannot go, or would replace `image`. Without `overwrite`
/// it may replace nothing but an earlier report.
void check_report_path(const std::filesystem::path& report, const std::filesystem::path& image, bool overwrite);

class Destination {
 public:
  /// `output` is FILE.png, a folder, or empty for the current one. Several images for FILE.png are FILE-0001.png and
  /// so on. It makes nothing until the first `write`.
  Destination(const std::string& output, int images);

  /// The one that was named, which is replaced if it exists. Empty where files are numbered.
  const std::filesystem::path& file() const { return file_; }

  /// Numbers follow the images' order, whatever order they come in. Returns the file's path.
  std::filesystem::path write(int index, std::string_view png);

 private:
  std::filesystem::path folder_;
  /// Set where one image goes to a named file.
  std::filesystem::path file_;
  std::string prefix_;
  int64_t first_number_ = 1;
  /// The next number past this batch's, for a name that another program takes first.
  int64_t spare_number_ = 0;
};

}  // namespace tandem::cli
