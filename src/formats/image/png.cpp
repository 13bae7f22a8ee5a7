#include "formats/image/png.h"

#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <csetjmp>
#include <optional>

#include "base/error.h"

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
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png_)) != 0) throw Error("cannot encode a PNG: {}", failure_);
    png_set_write_fn(png_, this, on_write, [](png_structp) {});
    // Generated images are too noisy for zlib's search for matches to pay, so only run-length encoding is used.
    png_set_filter(png_, PNG_FILTER_TYPE_BASE, PNG_FILTER_UP);
    png_set_compression_strategy(png_, Z_RLE);
    png_set_compression_level(png_, Z_BEST_SPEED);
    png_set_IHDR(png_, info_, image.width, image.height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_BASE, PNG_FILTER_TYPE_BASE);
    if (text != nullptr) png_set_text(png_, info_, text, 1);
    png_write_info(png_, info_);
    for (int64_t y = 0; y < image.height; ++y) png_write_row(png_, &image.rgb[y * image.width * 3]);
    png_write_end(png_, nullptr);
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
