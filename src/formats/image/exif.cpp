#include "formats/image/exif.h"

#include <cstdint>

#include "formats/image/metadata.h"

namespace tandem {
namespace {
using namespace std::string_view_literals;

constexpr uint32_t kOrientation = 0x0112;
constexpr uint32_t kExifDirectory = 0x8769;
constexpr uint32_t kUserComment = 0x9286;
constexpr uint32_t kShort = 3;
constexpr uint32_t kLong = 4;
constexpr uint32_t kUndefined = 7;
/// A tag, a type, a count, and the value or its offset.
constexpr uint64_t kEntryBytes = 12;
constexpr std::string_view kUnicode = "UNICODE\0"sv;
constexpr std::string_view kBigEndianMark = "\xfe\xff";
constexpr std::string_view kLittleEndianMark = "\xff\xfe";

/// EXIF has TIFF's structure: directories of tagged entries, found by their offsets.
class Tiff {
 public:
  explicit Tiff(std::string_view exif) {
    if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
    if (exif.starts_with("II*\0"sv) || exif.starts_with("MM\0*"sv)) bytes_ = exif;
    order_ = exif.starts_with("II") ? std::endian::little : std::endian::big;
  }

  std::endian order() const { return order_; }
  uint32_t first_directory() const { return number_at(bytes_, 4, 4, order_); }

  /// 0 where there is none.
  uint32_t integer(uint32_t directory, uint32_t tag) const {
    const std::string_view entry = find(directory, tag);
    return number_at(entry, 8, number_at(entry, 2, 2, order_) == kShort ? 2 : 4, order_);
  }

  /// Empty where there are none, or so few that they are in the entry itself.
  std::string_view bytes(uint32_t directory, uint32_t tag) const {
    const std::string_view entry = find(directory, tag);
    const uint32_t count = number_at(entry, 4, 4, order_);
    const std::string_view value = bytes_at(bytes_, number_at(entry, 8, 4, order_), count);
    return count > 4 && value.size() == count ? value : std::string_view();
  }

 private:
  std::string_view find(uint64_t directory, uint32_t tag) const {
    const uint32_t count = directory != 0 ? number_at(bytes_, directory, 2, order_) : 0;
    const std::string_view entries = bytes_at(bytes_, directory + 2, count * kEntryBytes);
    for (uint64_t at = 0; at + kEntryBytes <= entries.size(); at += kEntryBytes) {
      if (number_at(entries, at, 2, order_) == tag) return entries.substr(at, kEntryBytes);
    }
    return {};
  }

  std::string_view bytes_;
  std::endian order_;
};

/// A1111 writes big-endian text in any block, and others follow the block's order. Where that leaves a doubt, the
/// zeros in ASCII tell which.
std::string decode_unicode(std::string_view bytes, std::endian block_order) {
  if (bytes.starts_with(kBigEndianMark)) return decode_utf16(bytes.substr(2), std::endian::big);
  if (bytes.starts_with(kLittleEndianMark)) return decode_utf16(bytes.substr(2), std::endian::little);
  if (block_order == std::endian::big) return decode_utf16(bytes, std::endian::big);
  size_t zeros[2] = {};
  for (size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == '\0' ? 1 : 0;
  return decode_utf16(bytes, zeros[1] > zeros[0] ? std::endian::little : std::endian::big);
}

}  // namespace

int exif_orientation(std::string_view exif) {
  const Tiff tiff(exif);
  const uint32_t orientation = tiff.integer(tiff.first_directory(), kOrientation);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

std::optional<std::string> exif_comment(std::string_view exif) {
  const Tiff tiff(exif);
  const std::string_view value = tiff.bytes(tiff.integer(tiff.first_directory(), kExifDirectory), kUserComment);
  // Eight bytes name the encoding, though some programs leave them out.
  const bool named = value.starts_with("ASCII\0\0\0"sv) || value.starts_with("\0\0\0\0\0\0\0\0"sv);
  std::string text = value.starts_with(kUnicode) ? decode_unicode(value.substr(8), tiff.order())
                                                 : decode_utf8(value.substr(named ? 8 : 0));
  text.erase(text.find_last_not_of('\0') + 1);
  if (text.find_first_not_of(" \0"sv) == std::string::npos) return std::nullopt;
  return text;
}

std::string make_exif(std::string_view comment) {
  std::string value = encode_utf16(comment);
  // A1111 writes no byte-order mark, but a first character that looks like one would be lost without it.
  if (value.starts_with(kBigEndianMark) || value.starts_with(kLittleEndianMark)) value.insert(0, kBigEndianMark);
  value.insert(0, kUnicode);
  std::string block("MM\0*"sv);
  const auto append = [&](size_t number, int size) {
    while (size-- > 0) block += static_cast<char>(number >> 8 * size);
  };
  const auto append_directory = [&](uint32_t tag, uint32_t type, size_t count) {
    append(1, 2);
    append(tag, 2);
    append(type, 2);
    append(count, 4);
    append(block.size() + 8, 4);  // Its one entry points to what follows it.
    append(0, 4);                 // It has no successor.
  };
  append(8, 4);
  append_directory(kExifDirectory, kLong, 1);
  append_directory(kUserComment, kUndefined, value.size());
  return block + value;
}

}  // namespace tandem
