// ccache:disable, because it cannot see what the assembler includes.
#include "vision/labels.h"

#include <ft2build.h>
#include FT_FREETYPE_H
#include <utf8proc.h>

#include <algorithm>

#include "base/embed.h"
#include "base/handle.h"

TANDEM_EMBED(tandem_font, TANDEM_FONT);

namespace tandem {
namespace {

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  for (int32_t next = 0; !text.empty();) {
    text.remove_prefix(
        std::max<int64_t>(1, utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &next)));
    characters += static_cast<char32_t>(std::max<int32_t>(next, ' '));
  }
  return characters;
}

class Font {
 public:
  explicit Font(int pixels) {
    if (FT_Init_FreeType(library_.out()) != 0 ||
        FT_New_Memory_Face(library_.get(), tandem_font, tandem_font_end - &tandem_font[0], 0, &face_) != 0 ||
        FT_Set_Pixel_Sizes(face_, 0, pixels) != 0) {
      throw Error("the compiled-in font cannot be read");
    }
  }

  int line_height() const { return static_cast<int>(face_->size->metrics.height / kUnitsInPixel); }

  int width(std::u32string_view text) const {
    int pixels = 0;
    for (const char32_t character : text) pixels += advance(load(character, FT_LOAD_DEFAULT));
    return pixels;
  }

  /// Nothing is drawn outside `box`.
  void draw(Image& image, const Rect& box, std::u32string_view line, int left, int top) const {
    const int baseline = top + static_cast<int>(face_->size->metrics.ascender / kUnitsInPixel);
    for (const char32_t character : line) {
      const FT_GlyphSlotRec& glyph = load(character, FT_LOAD_RENDER);
      const Rect ink{left + glyph.bitmap_left, baseline - glyph.bitmap_top, static_cast<int>(glyph.bitmap.width),
                     static_cast<int>(glyph.bitmap.rows)};
      for (int y = std::max(ink.top, box.top); y < std::min(ink.bottom(), box.bottom()); ++y) {
        for (int x = std::max(ink.left, box.left); x < std::min(ink.right(), box.right()); ++x) {
          uint8_t* pixel = &image.rgb[(int64_t{y} * image.width + x) * 3];
          std::fill_n(pixel, 3,
                      *pixel * (255 - glyph.bitmap.buffer[(y - ink.top) * glyph.bitmap.pitch + x - ink.left]) / 255);
        }
      }
      left += advance(glyph);
    }
  }

 private:
  static constexpr int kUnitsInPixel = 64;

  static int advance(const FT_GlyphSlotRec& glyph) { return static_cast<int>(glyph.advance.x / kUnitsInPixel); }

  const FT_GlyphSlotRec& load(char32_t character, int flags) const {
    if (FT_Load_Char(face_, character, flags) != 0) throw Error("the compiled-in font is damaged");
    return *face_->glyph;
  }

  Handle<FT_Library, FT_Done_FreeType> library_;
  /// The library owns it.
  FT_Face face_ = nullptr;
};

/// Takes from the front of `text` what fits in `width`, up to a space if there is one.
std::u32string take_line(std::u32string_view& text, const Font& font, int width) {
  size_t count = 0;
  for (int used = 0; count < text.size() && (used += font.width(text.substr(count, 1))) <= width;) ++count;
  const size_t space = count < text.size() ? text.rfind(U' ', count) : std::u32string_view::npos;
  const std::u32string line(text.substr(0, std::min(count, space)));
  text.remove_prefix(space == std::u32string_view::npos ? count : space + 1);
  return line;
}

}  // namespace

void draw_label(Image& image, const Rect& box, std::string_view text, int font_pixels) {
  const Font font(font_pixels);
  const std::u32string characters = characters_of(text);
  std::u32string_view rest = characters;
  std::vector<std::u32string> lines;
  do {
    lines.push_back(take_line(rest, font, box.width - font_pixels));
  } while (!rest.empty() && (std::ssize(lines) + 1) * font.line_height() <= box.height);
  if (!rest.empty()) lines.back() += U'…';
  int top = box.top + (box.height - static_cast<int>(lines.size()) * font.line_height()) / 2;
  for (const std::u32string& line : lines) {
    font.draw(image, box, line, box.left + (box.width - font.width(line)) / 2, top);
    top += font.line_height();
  }
}

}  // namespace tandem
