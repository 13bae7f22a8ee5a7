// A blob on its way into the cache: kept across interruptions, and given its name only once it has been checked.
// It uses no network.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "formats/file.h"

namespace tandem {

class PartialBlob {
 public:
  /// Takes up what an earlier download left. The name of `blob` is its ETag.
  explicit PartialBlob(const std::filesystem::path& blob);

  int64_t size() const { return size_; }
  void append(std::string_view piece);
  void clear();

  /// Renames the file if it matches its ETag, and deletes it and returns false if not. An ETag of 64 hex digits is a
  /// SHA-256, and one of 40 is Git's SHA-1 of a blob. Any other can prove nothing, and passes with a warning.
  /// `on_wait` is called between blocks.
  bool finish(const std::function<void()>& on_wait);

 private:
  std::filesystem::path blob_;
  File file_;
  int64_t size_;
};

}  // namespace tandem
