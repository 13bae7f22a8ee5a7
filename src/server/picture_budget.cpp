#include "server/picture_budget.h"

#include "engine/loading/image_cache.h"
#include "formats/file.h"
#include "request/fields.h"

namespace tandem {
namespace {

/// A decoded picture takes up to 5 bytes a pixel, and a mask that is made from it 4 more.
constexpr int64_t kDecodedBytesPerPixel = 5;
constexpr int64_t kInUseBytesPerPixel = 9;

bool is_face(const Field& field) { return field.name == "face" || field.name == "pose"; }

/// A face may be given as JSON, which has no pixels. If it is neither, that is said when it is read.
ImageHeader header_of(const Field& field, const Attachment& file) {
  try {
    return checked_header(*file.content, file.name);
  } catch (const InputError&) {
    if (is_face(field)) return {};
    throw;
  }
}

}  // namespace

int64_t bytes_to_use(const ImageHeader& header) {
  return std::max(header.decoding_bytes, kInUseBytesPerPixel * header.pixels());
}

ImageHeader checked_header(std::string_view content, std::string_view name) {
  const ImageHeader header = read_image_header(content, name);
  if (header.decoding_bytes <= kMaxWorkBytes) return header;
  throw ApiError(ErrorCode::TooLarge, "{} would take {} to decode, and the server's limit is {}; scale it down", name,
                 format_bytes(header.decoding_bytes), format_bytes(kMaxWorkBytes));
}

void check_job_pixels(int64_t pixels) {
  if (pixels <= kMaxJobPixels) return;
  throw ApiError(ErrorCode::TooLarge, "a job's pictures may have at most {} megapixels together; scale them down",
                 kMaxJobPixels / 1'000'000);
}

DecodedImage decode_within(CallBudget& budget, const Attachment& file) {
  budget.work(bytes_to_use(checked_header(*file.content, file.name)));
  return decode_image(*file.content, file.name);
}

// The file is read twice, so that it is not in memory while the call waits.
DecodedImage decode_within(CallBudget& budget, const std::filesystem::path& file, int64_t max_bytes,
                           std::string_view name) {
  const File open = File::open(file);
  const int64_t file_bytes = open.size();
  if (file_bytes > max_bytes) throw InputError("{} is larger than the limit of {}", name, format_bytes(max_bytes));
  const auto content = [&] {
    std::string bytes(file_bytes, '\0');
    open.read(0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  budget.work(file_bytes);
  const ImageHeader header = checked_header(content(), name);
  budget.work(std::max(file_bytes + header.decoding_bytes, bytes_to_use(header)));
  return decode_image(content(), name, max_bytes);
}

void check_pictures(Request request, CallBudget& budget) {
  int64_t pixels = 0;
  std::map<const Attachment*, ImageHeader> headers;
  for (const auto& [field, file] : attachments_of(request))
    pixels += (headers[file] = header_of(*field, *file)).pixels();
  check_job_pixels(pixels);

  // A mask is judged beside its photo. For two that do not fit together, that is left to the engine.
  if (request.mask && request.image) {
    const ImageHeader& photo = headers.at(&*request.image);
    const int64_t bytes = std::max(photo.decoding_bytes,
                                   kDecodedBytesPerPixel * photo.pixels() + bytes_to_use(headers.at(&*request.mask)));
    if (bytes <= kMaxWorkBytes) {
      budget.work(bytes);
      DecodedInputs decoded;
      ImageCache().add_pictures({.image = request.image, .mask = request.mask}, decoded);
      check_mask(request, decoded);
      headers.erase(&*request.image);
      headers.erase(&*request.mask);
    }
  }
  int64_t face_bytes = 0;
  for (const auto& [field, file] : attachments_of(request)) {
    if (!headers.contains(file)) continue;
    if (is_face(*field)) {
      face_bytes = std::max(face_bytes, headers.at(file).decoding_bytes);
    } else {
      budget.work(headers.at(file).decoding_bytes);
      check_image(*file->content, file->name);
    }
  }
  budget.work(face_bytes);
  DecodedInputs faces;
  ImageCache().add_faces(request, faces, {});
}

}  // namespace tandem
