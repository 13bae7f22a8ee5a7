// PNG encoding in memory, tuned for speed over size. What the metadata says is the caller's business.
#pragma once

#include <string>
#include <string_view>

#include "formats/image.h"

namespace tandem {

/// `parameters` is UTF-8, and goes in the text chunk of that name, where A1111 and its readers look. If it is empty
/// there is no such chunk.
std::string encode_png(const Image& image, std::string_view parameters);

}  // namespace tandem
