#include "formats/checksum.h"

#include <openssl/evp.h>

#include <array>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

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
  return to_hex(std::span(digest).first(length));
}

}  // namespace

std::string sha256_of(const File& file, const std::function<void()>& on_wait) {
  return hex_digest(EVP_sha256(), "", file, on_wait);
}

std::string git_sha1_of(const File& file, const std::function<void()>& on_wait) {
  return hex_digest(EVP_sha1(), formatted("blob {}", file.size()) + '\0', file, on_wait);
}

}  // namespace tandem
