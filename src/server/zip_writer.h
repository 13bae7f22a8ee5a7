// Packs files into a zip archive on the disk, so that its size costs no memory.
#pragma once

#include <vector>

#include "formats/file.h"

namespace tandem {

struct ZipEntry {
  std::string name;
  std::filesystem::path file;
};

/// Into an empty `target`, without compression. A failure is an ApiError with the code StorageFailed.
void write_zip(const std::vector<ZipEntry>& entries, File& target);

}  // namespace tandem
