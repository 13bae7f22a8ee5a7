// Makes the bytes of safetensors files, sound or not.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tandem::test {

inline std::string header_length_bytes(uint64_t length) { return {reinterpret_cast<const char*>(&length), 8}; }

inline std::string safetensors_bytes(std::string_view header, std::string_view data) {
  return header_length_bytes(header.size()).append(header).append(data);
}

constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\n"
    "oid sha256:5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03\nsize 6\n";

}  // namespace tandem::test
