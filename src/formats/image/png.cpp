#include "formats/image/png.h"

#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <csetjmp>
#include <optional>

#include "base/error.h"
#include "base/handle.h"
#include "base/parallel.h"
#include "base/shape.h"

namespace tandem {
namespace {

std::optional<std::string> to_latin1(std::string_view utf8) {
  std::string latin1;
  for (size_t i = 0; i < utf8.size(); ++i) {
    const auto byte = static_cast<uint8_t>(utf8[i]);
    if (byte < 0x80) {
      latin1 += utf8[i];
    } else if ((byte == 0xc2 || byte == 0xc3) && i + 1 < utf8.size()) {
      latin1 += static_cast<char>((byte & 3) << 6 | (utf8[++i] & 0x3f));
    } else {
      return std::nullopt;
    }
  }
  return latin1;
}

/// Strips of about this many bytes are compressed side by side. It is fixed, so that a picture has one encoding.
constexpr int64_t kStripBytes = 256 << 10;

/// Some rows as raw deflate blocks, which end on a byte so that the next strip's can follow.
struct Strip {
  std::vector<Bytef> blocks;
  uLong checksum = 0;
  uInt filtered_bytes = 0;
};

Strip compress_rows(const Image& image, int64_t begin, int64_t end) {
  const int64_t row_bytes = int64_t{image.width} * 3;
  std::vector<Bytef> filtered((end - begin) * (1 + row_bytes));
  for (int64_t y = begin; y < end; ++y) {
    Bytef* target = &filtered[(y - begin) * (1 + row_bytes)];
    const uint8_t* row = &image.rgb[y * row_bytes];
    *target++ = y == 0 ? PNG_FILTER_VALUE_NONE : PNG_FILTER_VALUE_UP;
    if (y == 0) {
      std::copy_n(row, row_bytes, target);
    } else {
      std::transform(row, row + row_bytes, row - row_bytes, target, std::minus<>());
    }
  }
  // Generated images are too noisy for zlib's search for matches to pay, so only run-length encoding is used.
  z_stream stream{.next_in = filtered.data(), .avail_in = static_cast<uInt>(filtered.size())};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, 8, Z_RLE) != Z_OK) throw Error("cannot start zlib");
  const Handle<z_stream*, deflateEnd> owner(&stream);
  constexpr uLong kFlushBytes = 16;
  Strip strip{std::vector<Bytef>(deflateBound(&stream, stream.avail_in) + kFlushBytes),
              adler32(1, filtered.data(), stream.avail_in), stream.avail_in};
  stream.next_out = strip.blocks.data();
  stream.avail_out = static_cast<uInt>(strip.blocks.size());
  if (deflate(&stream, end == image.height ? Z_FINISH : Z_SYNC_FLUSH) < 0 || stream.avail_out == 0) {
    throw Error("cannot compress a PNG");
  }
  strip.blocks.resize(stream.total_out);
  return strip;
}

/// The zlib stream of the image's filtered rows. libpng would make it on one thread, which takes longer than a step.
std::vector<Bytef> compress(const Image& image) {
  const int64_t rows_in_strip = std::max<int64_t>(1, kStripBytes / 3 / image.width);
  std::vector<Strip> strips(ceil_div(image.height, rows_in_strip));
  parallel_for(image.height, rows_in_strip,
               [&](int64_t begin, int64_t end) { strips[begin / rows_in_strip] = compress_rows(image, begin, end); });
  std::vector<Bytef> stream = {0x78, 0x01};  // Deflate, with a window of 32 KiB, at its fastest.
  uLong checksum = 1;
  for (const Strip& strip : strips) {
    stream.insert(stream.end(), strip.blocks.begin(), strip.blocks.end());
    checksum = adler32_combine(checksum, strip.checksum, strip.filtered_bytes);
  }
  stream.resize(stream.size() + sizeof(uint32_t));
  png_save_uint_32(&stream[stream.size() - sizeof(uint32_t)], checksum);
  return stream;
}

class Encoder {
 public:
  Encoder()
      : png_(png_create_write_struct(PNG_LIBPNG_VER_STRING, this, on_error, nullptr)),
        info_(png_create_info_struct(png_)) {}
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder() { png_destroy_write_struct(&png_, &info_); }

  /// libpng fails by a long jump back to the top, so nothing with a destructor may be made after that point.
  std::string encode(const Image& image, const png_text* text) {
    if (info_ == nullptr) throw Error("cannot start libpng");
    const std::vector<Bytef> pixels = compress(image);
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png_)) != 0) throw Error("cannot encode a PNG: {}", failure_);
    png_set_write_fn(png_, this, on_write, [](png_structp) {});
    png_set_IHDR(png_, info_, image.width, image.height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_BASE, PNG_FILTER_TYPE_BASE);
    if (text != nullptr) png_set_text(png_, info_, text, 1);
    png_write_info(png_, info_);
    png_write_chunk(png_, reinterpret_cast<png_const_bytep>("IDAT"), pixels.data(), pixels.size());
    png_write_chunk(png_, reinterpret_cast<png_const_bytep>("IEND"), nullptr, 0);
    return std::move(output_);
  }

 private:
  static void on_write(png_structp png, png_bytep data, size_t size) {
    static_cast<Encoder*>(png_get_io_ptr(png))->output_.append(reinterpret_cast<const char*>(data), size);
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<Encoder*>(png_get_error_ptr(png))->failure_ = message;
    png_longjmp(png, 1);
  }

  std::string output_;
  std::string failure_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

std::string encode_png(const Image& image, std::string_view parameters) {
  image.check_size();
  // Some readers know only tEXt, so it is used whenever its Latin-1 will do.
  const std::optional<std::string> latin1 = to_latin1(parameters);
  std::string value = latin1.value_or(std::string(parameters));
  std::ranges::replace(value, '\0', ' ');  // PNG text cannot hold one, and libpng would drop all that follows.
  std::string key = "parameters";
  const png_text text{.compression = latin1 ? PNG_TEXT_COMPRESSION_NONE : PNG_ITXT_COMPRESSION_NONE,
                      .key = key.data(),
                      .text = value.data()};
  return Encoder().encode(image, parameters.empty() ? nullptr : &text);
}

}  // namespace tandem
