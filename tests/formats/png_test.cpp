#include "formats/image/png.h"

#include <png.h>

#include <random>

#include "base/error.h"
#include "support/throws.h"

namespace tandem {
namespace {
using namespace std::string_literals;
using testing::HasSubstr;
using testing::Not;

const Image dot{1, 1, {1, 2, 3}};

/// A chunk of under 256 bytes as it lies in the file, less its CRC.
std::string chunk(const std::string& type, const std::string& data) {
  return "\0\0\0"s + static_cast<char>(data.size()) + type + data;
}

TEST(Png, KeepsEveryPixel) {
  // Large enough for several strips, the last of them short.
  Image image{1031, 277};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 1031 * 277 * 3; ++i) image.rgb.push_back(i < 9000 ? 200 : random());
  const std::string png = encode_png(image, "a cat");

  png_image decoded{.version = PNG_IMAGE_VERSION};
  ASSERT_TRUE(png_image_begin_read_from_memory(&decoded, png.data(), png.size()));
  ASSERT_EQ(decoded.width, 1031);
  ASSERT_EQ(decoded.height, 277);
  ASSERT_EQ(decoded.format, PNG_FORMAT_RGB);
  std::vector<uint8_t> rgb(image.rgb.size());
  ASSERT_TRUE(png_image_finish_read(&decoded, nullptr, rgb.data(), 0, nullptr));
  EXPECT_EQ(rgb, image.rgb);
}

TEST(Png, WritesTheTextChunkThatPillowDoes) {
  EXPECT_THAT(encode_png(dot, "a\nSteps: 3"), HasSubstr(chunk("tEXt", "parameters\0a\nSteps: 3"s)));
  EXPECT_THAT(encode_png(dot, "très ©ÿ"), HasSubstr(chunk("tEXt", "parameters\0tr\xe8s \xa9\xff"s)));
  EXPECT_THAT(encode_png(dot, "très 中"), HasSubstr(chunk("iTXt", "parameters\0\0\0\0\0très 中"s)));
  EXPECT_THAT(encode_png(dot, "Ā"), HasSubstr(chunk("iTXt", "parameters\0\0\0\0\0Ā"s)));
  EXPECT_THAT(encode_png(dot, ""), Not(HasSubstr("parameters")));
}

TEST(Png, TextComesBeforeThePixelsAndSurvivesANul) {
  const std::string png = encode_png(dot, "a\0Seed: 7"s);
  EXPECT_LT(png.find("a Seed: 7"), png.find("IDAT"));
}

TEST(Png, RefusesAnImpossibleImage) {
  EXPECT_THROWS(Error, encode_png({2, 1, {1, 2, 3}}, ""), "3 bytes as a 2x1 image");
  EXPECT_THROWS(Error, encode_png({}, ""), "0x0");
  EXPECT_THROWS(Error, encode_png({1'000'001, 1, std::vector<uint8_t>(3'000'003)}, ""), "cannot encode a PNG");
}

}  // namespace
}  // namespace tandem
