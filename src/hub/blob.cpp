#include "hub/blob.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "formats/checksum.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

File open_partial(const fs::path& blob) {
  make_folder(blob.parent_path());
  return File::edit(blob.string() + ".incomplete");
}

bool matches(const File& file, const std::string& etag, const std::function<void()>& on_wait) {
  const bool hex = etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (hex && etag.size() == 64) return sha256_of(file, on_wait) == etag;
  if (hex && etag.size() == 40) return git_sha1_of(file, on_wait) == etag;
  log::warn("the server's ETag {} is not a checksum, so that download cannot be verified", quote(etag));
  return true;
}

}  // namespace

PartialBlob::PartialBlob(const fs::path& blob) : blob_(blob), file_(open_partial(blob)), size_(file_.size()) {}

void PartialBlob::append(std::string_view piece) {
  file_.write(size_, std::as_bytes(std::span(piece)));
  size_ += std::ssize(piece);
}

void PartialBlob::clear() {
  file_.clear();
  size_ = 0;
}

bool PartialBlob::finish(const std::function<void()>& on_wait) {
  const bool good = matches(file_, to_lower(blob_.filename().string()), on_wait);
  std::error_code error;
  if (good) {
    file_.sync();
    fs::rename(file_.path(), blob_, error);
  } else {
    fs::remove(file_.path(), error);
  }
  if (error) throw Error("cannot move {}: {}", file_.path().string(), error.message());
  return good;
}

}  // namespace tandem
