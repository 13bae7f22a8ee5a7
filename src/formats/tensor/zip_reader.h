// The entries of a zip file, through libzip: small ones whole, and large ones by where they lie.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/handle.h"
#include "formats/file.h"

struct zip;

namespace tandem {

/// Any fault of the archive is an InputError. `file` must outlive the reader.
class ZipReader {
 public:
  explicit ZipReader(const File& file);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  /// The path of the first entry that has this name, in whichever folder.
  std::optional<std::string> find(const std::string& name) const;
  /// Inflated if need be, and checked against its size.
  std::string read(const std::string& path, int64_t most_bytes) const;
  /// Where in the file an entry starts. It must have exactly `bytes` bytes, and be stored without compression.
  int64_t locate(const std::string& path, int64_t bytes) const;

 private:
  struct Source;

  static void discard(zip* archive);
  [[noreturn]] void refuse(std::string_view path, std::string_view reason) const;

  std::unique_ptr<Source> source_;
  Handle<zip*, discard> archive_;
};

}  // namespace tandem
