#include "cli/destination.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/format.h"
#include "base/system.h"
#include "base/text.h"
#include "formats/file.h"

namespace tandem::cli {
namespace fs = std::filesystem;
namespace {

constexpr std::array kOtherImageTypes = {".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"};
/// Longer numbers in a folder are dates or the like, and not ours to continue.
constexpr int64_t kMaxNumber = 9'999'999;

int64_t highest_number(const fs::path& folder, const std::string& prefix) {
  int64_t highest = 0;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    const std::string stem = entry.path().stem();
    if (entry.path().extension() != ".png" || !stem.starts_with(prefix)) continue;
    const int64_t number = parse_integer(stem.substr(prefix.size())).value_or(0);
    if (number <= kMaxNumber) highest = std::max(highest, number);
  }
  return highest;
}

bool is_a_report(const fs::path& file) {
  return nlohmann::json::parse(std::ifstream(file), nullptr, /*allow_exceptions=*/false).contains("load_seconds");
}

}  // namespace

void check_writable(const fs::path& folder, std::string_view option) {
  std::error_code ignored;
  fs::path existing = folder;
  while (!existing.empty() && !fs::exists(existing, ignored) && existing != existing.root_path())
    existing = existing.parent_path();
  if (existing.empty()) existing = ".";
  if (!fs::is_directory(existing, ignored))
    throw InputError("{}: {} is a file, not a folder", option, existing.string());
  if (access(existing.c_str(), W_OK | X_OK) != 0) {
    throw InputError("{}: cannot write to {}: {}", option, existing.string(), system_message(errno));
  }
}

void check_report_path(const fs::path& report, const fs::path& image, bool overwrite) {
  if (report.empty()) return;
  if (fs::is_directory(report)) throw InputError("--report {}: that is a folder; name a file", report.string());
  if (!image.empty() && fs::weakly_canonical(fs::absolute(report)) == fs::weakly_canonical(fs::absolute(image))) {
    throw InputError("--report {}: the image goes there; name another file", report.string());
  }
  if (!overwrite && fs::is_regular_file(report) && fs::file_size(report) > 0 && !is_a_report(report)) {
    throw InputError("--report {}: that file is not an earlier report; name another, or add --overwrite to replace it",
                     report.string());
  }
  if (!fs::exists(report)) check_writable(report.parent_path(), "--report");
}

Destination::Destination(const std::string& output, int images) : folder_(output) {
  if (output == "-") throw InputError("-o -: images cannot go to stdout; name a .png file or a folder");
  std::error_code ignored;
  const fs::path path = output;
  const std::string extension = fs::is_directory(path, ignored) ? "" : to_lower(path.extension().string());
  if (std::ranges::count(kOtherImageTypes, extension) > 0) {
    throw InputError("-o {}: Tandem writes PNG; name a .png file or a folder", quote(output));
  }
  if (extension == ".png") {
    folder_ = path.parent_path();
    prefix_ = path.stem().string() + "-";
    if (images == 1) file_ = path;
  }
  check_writable(folder_, "-o");
  first_number_ = highest_number(folder_, prefix_) + 1;
  spare_number_ = first_number_ + images;
}

fs::path Destination::write(int index, std::string_view png) {
  if (!folder_.empty()) make_folder(folder_);
  if (!file_.empty()) {
    write_atomically(file_, png);
    return file_;
  }
  for (int64_t number = first_number_ + index;; number = spare_number_++) {
    fs::path file = folder_ / formatted("{}{:04}.png", prefix_, number);
    if (write_new(file, png)) return file;
  }
}

}  // namespace tandem::cli
