#include "formats/hub_blob.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/text.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

File open_partial(const fs::path& blob) {
  make_folder(blob.parent_path());
  return File::edit(blob.string() + ".incomplete");
}

std::string hex_digest(const EVP_MD* kind, std::string_view prefix, const File& file,
                       const std::function<void()>& on_wait) {
  const auto check = [](int result) {
    if (result != 1) throw Error("OpenSSL could not compute a checksum");
  };
  const Handle<EVP_MD_CTX*, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  check(EVP_DigestInit_ex(context.get(), kind, nullptr));
  check(EVP_DigestUpdate(context.get(), prefix.data(), prefix.size()));

  const int64_t size = file.size();
  std::vector<std::byte> block(std::min(size, 4 * kMiB));
  for (int64_t offset = 0; offset < size; offset += std::ssize(block)) {
    if (offset > 0) on_wait();
    block.resize(std::min(std::ssize(block), size - offset));
    file.read(offset, block);
    check(EVP_DigestUpdate(context.get(), block.data(), block.size()));
  }

  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(context.get(), digest.data(), &length));
  std::string hex;
  for (const unsigned char byte : std::span(digest).first(length)) hex += formatted("{:02x}", byte);
  return hex;
}

bool matches(const File& file, const std::string& etag, const std::function<void()>& on_wait) {
  const bool hex = etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (hex && etag.size() == 64) return hex_digest(EVP_sha256(), "", file, on_wait) == etag;
  if (hex && etag.size() == 40) {
    return hex_digest(EVP_sha1(), formatted("blob {}", file.size()) + '\0', file, on_wait) == etag;
  }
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
