#include "formats/base64.h"

#include <openssl/evp.h>

#include <algorithm>

namespace tandem {
namespace {

const unsigned char* bytes_in(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }
unsigned char* bytes_out(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, 0);
  text.resize(EVP_EncodeBlock(bytes_out(text), bytes_in(bytes), static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  if (text.starts_with("data:")) text.remove_prefix(text.find(',') + 1);
  std::string digits(text.substr(0, text.find_last_not_of("= \t\r\n") + 1));
  std::erase_if(digits, [](char c) { return c == '\r' || c == '\n'; });
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  if (digits.size() % 4 == 1 || digits.find('=') != std::string::npos) return std::nullopt;

  const size_t length = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  std::string bytes(digits.size() / 4 * 3, 0);
  if (EVP_DecodeBlock(bytes_out(bytes), bytes_in(digits), static_cast<int>(digits.size())) != std::ssize(bytes))
    return std::nullopt;
  bytes.resize(length);
  return bytes;
}

}  // namespace tandem
