#include "jobs/digest.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>

#include "base/error.h"
#include "base/text.h"

namespace tandem {

std::string keyed_digest(std::string_view key, std::string_view content) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  if (HMAC(EVP_sha256(), key.empty() ? "" : key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(content.data()), content.size(), bytes.data(), nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA-256");
  }
  return to_hex(bytes);
}

}  // namespace tandem
