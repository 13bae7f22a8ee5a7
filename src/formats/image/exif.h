// The two things that Tandem wants from an EXIF block. A block is any bytes, with or without `kExifPrefix`.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tandem {

/// JPEG needs it before a block. PNG and WebP should not have it, and sometimes do.
constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

/// From 1 to 8, and 1, which is upright, where the block says nothing valid.
int exif_orientation(std::string_view exif);

/// UserComment as UTF-8, unless it is blank, as cameras leave it.
std::optional<std::string> exif_comment(std::string_view exif);

/// A block with no prefix that holds only this UserComment, in UTF-16 as A1111 has it.
std::string make_exif(std::string_view comment);

}  // namespace tandem
