#include <png.h>

#include <csetjmp>
#include <cstring>

#include "base/error.h"
#include "formats/image/png.h"

namespace tandem {
namespace {

class Decoder {
 public:
  explicit Decoder(std::string_view content)
      : unread_(content),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// libpng fails by a long jump back to the top, so nothing with a destructor may be alive across a call to it.
  RasterShape read_shape(std::string_view name) {
    if (info_ == nullptr) throw Error("cannot start libpng");
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_damaged(name, "PNG", failure_);
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours are lower, and say more.
    // Only the chunks that make pixels are read, so no text or profile is inflated.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    const bool has_alpha =
        (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    return {png_get_image_width(png_, info_), png_get_image_height(png_, info_), has_alpha ? 4 : 3};
  }

  /// After `read_shape`. Without a `raster`, each row is dropped once it is decoded.
  void read_rows(const RasterShape& shape, Raster* raster, std::string_view name) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp)
    if (setjmp(png_jmpbuf(png_)) != 0) refuse_damaged(name, "PNG", failure_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (std::cmp_not_equal(png_get_channels(png_, info_), shape.channels))
      png_error(png_, "its transparency is not valid");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < shape.height; ++y) png_read_row(png_, raster != nullptr ? raster->row(y) : nullptr, nullptr);
    }
    png_read_end(png_, nullptr);
  }

 private:
  static void on_read(png_structp png, png_bytep target, size_t size) {
    std::string_view& unread = static_cast<Decoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, kCutShort);
    std::memcpy(target, unread.data(), size);
    unread.remove_prefix(size);
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<Decoder*>(png_get_error_ptr(png))->failure_ = message;
    png_longjmp(png, 1);
  }

  std::string_view unread_;
  std::string failure_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

RasterShape png_shape(std::string_view content, std::string_view name) { return Decoder(content).read_shape(name); }

Raster decode_png(std::string_view content, std::string_view name) {
  Decoder decoder(content);
  const RasterShape shape = decoder.read_shape(name);
  Raster raster = make_raster(shape, name);
  decoder.read_rows(shape, &raster, name);
  raster.profile = png_profile(content);
  return raster;
}

void check_png(std::string_view content, std::string_view name) {
  Decoder decoder(content);
  const RasterShape shape = decoder.read_shape(name);
  check_size(shape, name);
  decoder.read_rows(shape, nullptr, name);
}

}  // namespace tandem
