#include "formats/tensor/zip_reader.h"

#include <zip.h>

#include <algorithm>
#include <exception>

#include "base/bytes.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/text.h"

namespace tandem {

/// libzip has no call that says where an entry's data lies. Reading through this source shows it.
struct ZipReader::Source {
  explicit Source(const File& file) : file(file), size(file.size()) { zip_error_init(&error); }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() { zip_error_fini(&error); }

  static zip_int64_t serve(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    Source& source = *static_cast<Source*>(state);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = source.size;
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_OPEN: return source.position = 0;
      case ZIP_SOURCE_SEEK:
        return source.seek(zip_source_seek_compute_offset(source.position, source.size, data, length, &source.error));
      case ZIP_SOURCE_TELL: return source.position;
      case ZIP_SOURCE_READ:
        return source.read({static_cast<std::byte*>(data), std::min<size_t>(length, source.size - source.position)});
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&source.error, data, length);
      default: return 0;
    }
  }

  zip_int64_t seek(int64_t place) {
    if (place < 0) return -1;
    position = place;
    return 0;
  }

  zip_int64_t read(std::span<std::byte> target) {
    try {
      file.read(position, target);
    } catch (...) {
      failure = std::current_exception();  // It must not unwind through C.
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }
    last_read = position;
    position += std::ssize(target);
    return std::ssize(target);
  }

  const File& file;
  int64_t size;
  int64_t position = 0;
  int64_t last_read = 0;
  zip_error_t error{};
  std::exception_ptr failure;
};

namespace {
using Entry = Handle<zip_file_t*, zip_fclose>;
}  // namespace

ZipReader::ZipReader(const File& file) : source_(std::make_unique<Source>(file)) {
  zip_source_t* source = zip_source_function_create(Source::serve, source_.get(), &source_->error);
  if (source != nullptr) *archive_.out() = zip_open_from_source(source, ZIP_RDONLY, &source_->error);
  if (archive_) return;
  zip_source_free(source);
  if (source_->failure) std::rethrow_exception(source_->failure);
  throw InputError("{} is a zip archive that is truncated or damaged ({}); download or copy it again",
                   file.path().string(), zip_error_strerror(&source_->error));
}

ZipReader::~ZipReader() = default;

void ZipReader::discard(zip* archive) { zip_discard(archive); }

void ZipReader::refuse(std::string_view path, std::string_view reason) const {
  if (source_->failure) std::rethrow_exception(source_->failure);
  throw InputError("{}: its entry {} {}", source_->file.path().string(), quote(path), reason);
}

std::optional<std::string> ZipReader::find(const std::string& name) const {
  const zip_int64_t index = zip_name_locate(archive_.get(), name.c_str(), ZIP_FL_NODIR);
  const char* path = index >= 0 ? zip_get_name(archive_.get(), index, 0) : nullptr;
  return path != nullptr ? std::optional<std::string>(path) : std::nullopt;
}

std::string ZipReader::read(const std::string& path, int64_t most_bytes) const {
  zip_stat_t status{};
  if (zip_stat(archive_.get(), path.c_str(), 0, &status) != 0) refuse(path, "is missing; the file is damaged");
  if (std::cmp_greater(status.size, most_bytes)) {
    refuse(path, formatted("has {} bytes, over the limit of {}", status.size, format_bytes(most_bytes)));
  }
  std::string content(status.size, '\0');
  const Entry entry(zip_fopen_index(archive_.get(), status.index, 0));
  if (!entry || zip_fread(entry.get(), content.data(), content.size()) != std::ssize(content)) {
    refuse(path, "cannot be read; the file is damaged or encrypted");
  }
  return content;
}

int64_t ZipReader::locate(const std::string& path, int64_t bytes) const {
  zip_stat_t status{};
  if (zip_stat(archive_.get(), path.c_str(), 0, &status) != 0) refuse(path, "is missing; the file is damaged");
  if (status.comp_method != ZIP_CM_STORE) {
    refuse(path, "is compressed, which PyTorch never does; load the file in PyTorch and save it again");
  }
  if (std::cmp_not_equal(status.size, bytes)) {
    refuse(path, formatted("has {} bytes, where {} are needed; the file is damaged", status.size, bytes));
  }
  if (bytes == 0) return 0;
  const Entry entry(zip_fopen_index(archive_.get(), status.index, ZIP_FL_COMPRESSED));
  char first = 0;
  if (!entry || zip_fread(entry.get(), &first, 1) != 1 || bytes > source_->size - source_->last_read) {
    refuse(path, "cannot be read; the file is damaged or encrypted");
  }
  return source_->last_read;
}

}  // namespace tandem
