// Checksums of whole files, as hexadecimal digits. `on_wait` is called between blocks.
#pragma once

#include <functional>
#include <string>

#include "formats/file.h"

namespace tandem {

std::string sha256_of(const File& file, const std::function<void()>& on_wait);
/// The name that Git gives it as a blob.
std::string git_sha1_of(const File& file, const std::function<void()>& on_wait);

}  // namespace tandem
