#include "formats/image/jpeg.h"

#include <csetjmp>
#include <cstdio>
#include <cstdlib>

// These need FILE declared, and the first before the second.
#include <jpeglib.h>
//
#include <jerror.h>

#include "base/error.h"
#include "base/handle.h"
#include "formats/image/exif.h"
#include "formats/image/metadata.h"

namespace tandem {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kProfileMarker = JPEG_APP0 + 2;
constexpr int kStartOfScan = 0xda;
constexpr size_t kMaxSegmentBytes = 65533;
/// Encoders write about ten. Each may cost a pass over the image for a few bytes of file.
constexpr int kMaxScans = 100;

/// libjpeg fails by a long jump to `top`, so nothing with a destructor may be alive across a call to it.
struct Failure : jpeg_error_mgr {
  Failure() {
    jpeg_std_error(this);
    error_exit = on_error;
    emit_message = on_message;
  }

  [[noreturn]] static void raise(j_common_ptr codec, const char* reason) {
    auto* self = static_cast<Failure*>(codec->err);
    self->reason = reason;
    std::longjmp(self->top, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  static void on_error(j_common_ptr codec) {
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    raise(codec, message);
  }

  /// Cameras' files draw many harmless warnings. These mean that pixels are lost.
  static void on_message(j_common_ptr codec, int /*level*/) {
    const int code = codec->err->msg_code;
    if (code == JWRN_JPEG_EOF) raise(codec, kCutShort);
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) on_error(codec);
  }

  std::jmp_buf top{};
  std::string reason;
};

class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&codec_); }

  RasterShape read_shape(std::string_view content, std::string_view name) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(failure_.top) != 0) refuse_damaged(name, "JPEG", failure_.reason);
    jpeg_create_decompress(&codec_);
    codec_.progress = &progress_;
    jpeg_mem_src(&codec_, reinterpret_cast<const uint8_t*>(content.data()), content.size());
    jpeg_save_markers(&codec_, kProfileMarker, kMaxSegmentBytes);
    jpeg_read_header(&codec_, TRUE);
    // A file of several scans is held whole, as 16-bit coefficients.
    const int coefficient_bytes = jpeg_has_multiple_scans(&codec_) != 0 ? 2 * codec_.num_components : 0;
    return {codec_.image_width, codec_.image_height, codec_.num_components == 4 ? 4 : 3, coefficient_bytes};
  }

  Raster decode(std::string_view content, std::string_view name) {
    raster_ = make_raster(read_shape(content, name), name);
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(failure_.top) != 0) refuse_damaged(name, "JPEG", failure_.reason);
    const bool cmyk = raster_.channels == 4;
    raster_.is_cmyk = cmyk;
    if (unsigned size = 0; jpeg_read_icc_profile(&codec_, profile_.out(), &size) != 0) {
      raster_.profile.assign(profile_.get(), profile_.get() + size);
    }
    codec_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&codec_);
    for (int y = 0; y < raster_.height; ++y) {
      uint8_t* row = raster_.row(y);
      jpeg_read_scanlines(&codec_, &row, 1);
    }
    jpeg_finish_decompress(&codec_);
    return std::move(raster_);
  }

 private:
  static void on_progress(j_common_ptr codec) {
    const int scans = reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number;
    if (scans > kMaxScans) Failure::raise(codec, "it has too many scans");
  }

  Failure failure_;
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  jpeg_decompress_struct codec_{.err = &failure_};
  Raster raster_;
  Handle<JOCTET*, std::free> profile_;
};

class Encoder : jpeg_destination_mgr {
 public:
  Encoder()
      : jpeg_destination_mgr{.init_destination = [](j_compress_ptr codec) { grow(codec); },
                             .empty_output_buffer = grow,
                             .term_destination = [](j_compress_ptr) {}} {}
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder() { jpeg_destroy_compress(&codec_); }

  std::string encode(const Image& image, const std::string& segment, int quality) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(failure_.top) != 0) throw Error("cannot encode a JPEG: {}", failure_.reason);
    jpeg_create_compress(&codec_);
    codec_.dest = this;
    codec_.image_width = image.width;
    codec_.image_height = image.height;
    codec_.input_components = 3;
    codec_.in_color_space = JCS_RGB;
    jpeg_set_defaults(&codec_);
    jpeg_set_quality(&codec_, quality, TRUE);
    jpeg_start_compress(&codec_, TRUE);
    if (!segment.empty()) {
      jpeg_write_marker(&codec_, kExifMarker, reinterpret_cast<const uint8_t*>(segment.data()), segment.size());
    }
    for (int64_t y = 0; y < image.height; ++y) {
      auto* row = const_cast<uint8_t*>(&image.rgb[y * image.width * 3]);
      jpeg_write_scanlines(&codec_, &row, 1);
    }
    jpeg_finish_compress(&codec_);
    output_.resize(output_.size() - free_in_buffer);
    return std::move(output_);
  }

 private:
  static boolean grow(j_compress_ptr codec) {
    auto* self = static_cast<Encoder*>(codec->dest);
    const size_t used = self->output_.size();
    self->free_in_buffer = used + 4096;
    self->output_.resize(used + self->free_in_buffer);
    self->next_output_byte = reinterpret_cast<uint8_t*>(&self->output_[used]);
    return TRUE;
  }

  Failure failure_;
  jpeg_compress_struct codec_{.err = &failure_};
  std::string output_;
};

}  // namespace

RasterShape jpeg_shape(std::string_view content, std::string_view name) { return Decoder().read_shape(content, name); }

Raster decode_jpeg(std::string_view content, std::string_view name) { return Decoder().decode(content, name); }

std::string_view jpeg_exif(std::string_view content) {
  for (uint64_t at = 2; (at = content.find('\xff', at)) != content.npos;) {
    const uint32_t marker = number_at(content, ++at, 1, std::endian::big);
    if (marker == 0xff || marker == 0) continue;                              // Padding.
    const uint64_t length = number_at(content, at + 1, 2, std::endian::big);  // It counts its own two bytes.
    if (marker == kStartOfScan || length < 2) break;
    const std::string_view segment = bytes_at(content, at + 3, length - 2);
    if (marker == kExifMarker && segment.starts_with(kExifPrefix)) return segment;
    at += 1 + length;
  }
  return {};
}

std::string encode_jpeg(const Image& image, std::string_view exif, int quality) {
  const std::string segment = exif.empty() ? "" : std::string(kExifPrefix).append(exif);
  if (segment.size() > kMaxSegmentBytes) {
    throw InputError(
        "the image's parameters take {} bytes, and a JPEG holds {}; shorten the prompts, or use PNG or WebP",
        segment.size(), kMaxSegmentBytes);
  }
  return Encoder().encode(image, segment, quality);
}

}  // namespace tandem
