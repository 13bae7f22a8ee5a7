#include "server/zip_writer.h"

#include <zip.h>

#include "base/handle.h"
#include "jobs/api_error.h"

namespace tandem {
namespace {

/// libzip writes to a named file or to a source. A file without a name leaves nothing behind after a crash.
struct Output {
  File& file;
  int64_t position = 0;
  zip_error_t error{};
  std::string failure;
};

zip_int64_t write_piece(Output& output, const void* data, zip_uint64_t size) {
  try {
    output.file.write(output.position, {static_cast<const std::byte*>(data), size});
  } catch (const std::exception& error) {
    output.failure = error.what();
    zip_error_set(&output.error, ZIP_ER_WRITE, 0);
    return -1;
  }
  output.position += static_cast<int64_t>(size);
  return static_cast<zip_int64_t>(size);
}

zip_int64_t on_command(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
  Output& output = *static_cast<Output*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_ERROR: return zip_error_to_data(&output.error, data, size);
    case ZIP_SOURCE_STAT:
      // This is how a source says that there is no archive yet.
      zip_error_set(&output.error, ZIP_ER_READ, ENOENT);
      return -1;
    case ZIP_SOURCE_WRITE: return write_piece(output, data, size);
    case ZIP_SOURCE_TELL_WRITE: return output.position;
    case ZIP_SOURCE_SEEK_WRITE:
      output.position = zip_source_seek_compute_offset(output.position, output.file.size(), data, size, &output.error);
      return output.position < 0 ? -1 : 0;
    default: return 0;
  }
}

}  // namespace

void write_zip(const std::vector<ZipEntry>& entries, File& target) {
  Output output{target};
  const auto fail = [&](const char* reason) {
    throw ApiError(ErrorCode::StorageFailed, "cannot make the zip: {}",
                   output.failure.empty() ? reason : output.failure.c_str());
  };
  using Source = Handle<zip_source_t*, zip_source_free>;
  const Source sink(zip_source_function_create(on_command, &output, nullptr));
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(
      sink ? zip_open_from_source(sink.get(), ZIP_CREATE, nullptr) : nullptr, zip_discard);
  if (!archive) fail("libzip could not start one");
  // libzip takes over the reference to each source that it accepts, so the handle needs another.
  zip_source_keep(sink.get());
  for (const auto& [name, file] : entries) {
    const Source source(zip_source_file(archive.get(), file.c_str(), 0, ZIP_LENGTH_TO_END));
    const zip_int64_t index = source ? zip_file_add(archive.get(), name.c_str(), source.get(), ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0) fail(zip_strerror(archive.get()));
    zip_source_keep(source.get());
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) fail(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing has freed it.
}

}  // namespace tandem
