// libpng reaches the chunks after the pixels only by decoding those, so the chunks are walked here.
#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "base/handle.h"
#include "formats/image/metadata.h"
#include "formats/image/png.h"

namespace tandem {
namespace {

constexpr std::string_view kKeyword{"parameters\0", 11};

struct Chunk {
  std::string_view type;
  std::string_view data;
};

/// The first whole chunk that is `wanted`, or an empty one.
Chunk find_chunk(std::string_view content, bool (*wanted)(const Chunk&)) {
  constexpr uint64_t kFrameBytes = 12;  // A length, a type and a CRC.
  for (std::string_view rest = bytes_at(content, kPngSignature.size()); rest.size() >= kFrameBytes;) {
    const uint64_t length = number_at(rest, 0, 4, std::endian::big);
    const Chunk chunk{rest.substr(4, 4), rest.substr(8, length)};
    if (chunk.data.size() < length || chunk.type == "IEND") break;
    if (wanted(chunk)) return chunk;
    rest = bytes_at(rest, kFrameBytes + length);
  }
  return {};
}

std::optional<std::string> inflated(std::string_view bytes, size_t most_bytes) {
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(bytes.data()), .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit(&stream) != Z_OK) throw Error("cannot start zlib");
  const Handle<z_streamp, inflateEnd> owner(&stream);
  std::string text;
  for (int status = Z_OK; status != Z_STREAM_END && text.size() <= most_bytes;) {
    Bytef piece[4096];
    stream.next_out = piece;
    stream.avail_out = sizeof(piece);
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) return std::nullopt;
    text.append(piece, stream.next_out);
  }
  return text;
}

}  // namespace

std::string_view png_exif(std::string_view content) {
  return find_chunk(content, [](const Chunk& chunk) { return chunk.type == "eXIf"; }).data;
}

std::string png_profile(std::string_view content) {
  constexpr size_t kMaxProfileBytes = 8 << 20;
  const std::string_view data = find_chunk(content, [](const Chunk& chunk) { return chunk.type == "iCCP"; }).data;
  // Its name ends with a zero, and the method of compression follows.
  const size_t name_end = data.find('\0');
  return name_end == data.npos ? "" : inflated(bytes_at(data, name_end + 2), kMaxProfileBytes).value_or("");
}

std::optional<std::string> png_parameters(std::string_view content, size_t most_bytes) {
  const auto [type, data] = find_chunk(content, [](const Chunk& chunk) {
    return (chunk.type == "tEXt" || chunk.type == "zTXt" || chunk.type == "iTXt") && chunk.data.starts_with(kKeyword);
  });
  if (type.empty()) return std::nullopt;
  std::string_view stored = data.substr(kKeyword.size());
  const bool compressed = type == "zTXt" || (type == "iTXt" && stored.starts_with('\1'));
  if (type == "zTXt") stored = bytes_at(stored, 1);  // The method.
  if (type == "iTXt") {
    // The flag and the method, then a language and a translated keyword that each end with a zero.
    const size_t language_end = stored.find('\0', 2);
    const size_t keyword_end = language_end == stored.npos ? stored.npos : stored.find('\0', language_end + 1);
    if (keyword_end == stored.npos) return std::nullopt;
    stored.remove_prefix(keyword_end + 1);
  }
  const auto bytes = compressed ? inflated(stored, most_bytes) : std::string(stored.substr(0, most_bytes + 1));
  if (!bytes) return std::nullopt;
  return type == "iTXt" ? decode_utf8(*bytes) : decode_latin1(*bytes);
}

}  // namespace tandem
