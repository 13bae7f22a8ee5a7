#include "formats/image/image_file.h"

#include <zlib.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "base/error.h"
#include "formats/image/image_header.h"
#include "formats/safetensors_bytes.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {
using namespace std::string_literals;
using nlohmann::json;

constexpr ImageFormat kFormats[] = {ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Webp};
const Image dot{1, 1, {1, 2, 3}};

std::string bytes_of(const std::string& name) { return test::read_file(test::data_file("images/files/" + name)); }

json what_pillow_reads() { return parse_json(test::read_file(test::data_file("images/files.json")), "files.json"); }

std::string in_hex(const std::vector<uint8_t>& bytes) {
  std::string text;
  for (const uint8_t byte : bytes) text += formatted("{:02x}", byte);
  return text;
}

std::string big_endian(uint32_t number, int size) {
  std::string bytes;
  while (size-- > 0) bytes += static_cast<char>(number >> 8 * size);
  return bytes;
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  const auto crc = crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size());
  return big_endian(data.size(), 4) + body + big_endian(crc, 4);
}

/// A header, and no pixels.
std::string hollow_png(uint32_t width, uint32_t height, const std::string& more = "") {
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", big_endian(width, 4) + big_endian(height, 4) + "\x08\2\0\0\0"s) +
         more + png_chunk("IDAT", "");
}

std::string deflated(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string bytes(size, '\0');
  compress(reinterpret_cast<Bytef*>(bytes.data()), &size, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return bytes.substr(0, size);
}

TEST(ImageFile, EveryKindAndOrientationIsReadAsPillowReadsIt) {
  const json files = what_pillow_reads();
  ASSERT_EQ(files.size(), 45);
  for (const json& expected : files) {
    const std::string name = expected["file"];
    const auto [image, alpha] = decode_image(bytes_of(name), name);
    EXPECT_EQ(image.width, expected["size"][0].get<int>()) << name;
    EXPECT_EQ(image.height, expected["size"][1].get<int>()) << name;
    EXPECT_EQ(in_hex(image.rgb), expected["rgb"].get<std::string>()) << name;
    EXPECT_EQ(in_hex(alpha), expected["alpha"].get<std::string>()) << name;
    const ImageHeader header = read_image_header(bytes_of(name), name);
    EXPECT_EQ(json({header.width, header.height}), expected["size"]) << name;
  }
}

TEST(ImageFile, ThePixelLimitIsCheckedOnTheHeader) {
  EXPECT_THROWS(InputError, decode_image(hollow_png(8193, 8192), "x.png"), "x.png is 8193x8192");
  EXPECT_THROWS(InputError, decode_image(hollow_png(65536, 1), "x.png"), "x.png is 65536x1");
  EXPECT_THROWS(InputError, decode_image(hollow_png(0x7fffffff, 0x7fffffff), "x.png"), "is 2147483647x2147483647");
  EXPECT_THROWS(InputError, decode_image(hollow_png(65535, 1), "x.png"), "ends too soon");

  for (const auto& [name, frame] : {std::pair("rgb.jpg", "\xff\xc0"), std::pair("progressive.jpg", "\xff\xc2")}) {
    std::string jpeg = bytes_of(name);
    jpeg.replace(jpeg.find(frame) + 5, 4, big_endian(50000, 2) + big_endian(60000, 2));
    EXPECT_THROWS(InputError, decode_image(jpeg, "x.jpg"), "x.jpg is 60000x50000");
  }
  std::string webp = bytes_of("lossy.webp");
  webp.replace(webp.find("\x9d\x01\x2a") + 3, 4, "\xff\x3f\xff\x3f");
  EXPECT_THROWS(InputError, decode_image(webp, "x.webp"), "x.webp is 16383x16383");
}

TEST(ImageFile, EveryCutIsNamedAsTruncation) {
  constexpr size_t kMaxSignature = 12;
  for (const char* name : {"rgba.png", "interlaced.png", "rgb.jpg", "progressive.jpg", "orientation-7.webp"}) {
    const std::string whole = bytes_of(name);
    for (size_t size = kMaxSignature; size < whole.size(); ++size) {
      EXPECT_THROWS(InputError, decode_image(whole.substr(0, size), name), "ends too soon") << size;
      EXPECT_THROWS(InputError, check_image(whole.substr(0, size), name), "ends too soon") << size;
    }
  }
}

TEST(ImageFile, LostPixelsAreNotFilledIn) {
  for (const char* name : {"rgb.png", "rgb.jpg"}) {
    std::string bytes = bytes_of(name);
    EXPECT_THROWS(InputError, decode_image(bytes.erase(bytes.size() - 50, 30), "x"), "x: cannot read this") << name;
  }
}

TEST(ImageFile, BytesAfterTheEndAreIgnored) {
  for (const char* name : {"rgb.png", "rgb.jpg", "orientation-7.webp"}) {
    EXPECT_EQ(decode_image(bytes_of(name) + "a video", name).image.rgb, decode_image(bytes_of(name), name).image.rgb);
  }
}

TEST(ImageFile, NamesWhatItIsGivenInstead) {
  EXPECT_THROWS(InputError, decode_image("", "x"), "x is empty");
  EXPECT_THROWS(InputError, decode_image("GIF89a", "x"), "x is a GIF image; convert it");
  EXPECT_THROWS(InputError, decode_image("\0\0\0\30ftypheic"s, "x"), "x is a HEIC image");
  EXPECT_THROWS(InputError, decode_image("<!DOCTYPE html>", "x"), "x is a web page");
  EXPECT_THROWS(InputError, decode_image(test::kLfsPointer, "x"), "Git LFS pointer");
  EXPECT_THROWS(InputError, decode_image("Not found\n", "x"), "it starts with 'Not found\\x0a'");
  EXPECT_THROWS(InputError, decode_image(bytes_of("../animated.webp"), "x"), "x is an animated WebP");
  EXPECT_THROWS(InputError, decode_image(std::string(kMaxImageFileBytes + 1, 'x'), "x"), "may be at most 64");
}

TEST(ImageFile, LossyFormatsKeepThePictureAsWellAsTheirQualitySays) {
  const Image scene = decode_image(test::read_file(test::data_file("images/scene.png")), "scene").image;
  const auto error = [&](ImageFormat format, int quality) {
    const Image again = decode_image(encode_image(scene, format, "a cat", quality), "x").image;
    EXPECT_EQ(again.width, scene.width);
    double sum = 0;
    for (size_t i = 0; i < scene.rgb.size(); ++i) sum += std::abs(again.rgb.at(i) - scene.rgb[i]);
    return sum / static_cast<double>(scene.rgb.size());
  };
  EXPECT_EQ(error(ImageFormat::Png, 1), 0);
  // The mean errors of Pillow's files at the same quality.
  EXPECT_NEAR(error(ImageFormat::Jpeg, 20), 11.83, 0.01);
  EXPECT_NEAR(error(ImageFormat::Jpeg, 90), 5.67, 0.01);
  EXPECT_NEAR(error(ImageFormat::Webp, 20), 9.17, 0.01);
  EXPECT_NEAR(error(ImageFormat::Webp, 90), 5.21, 0.01);
  EXPECT_THROWS(InputError, encode_image(dot, ImageFormat::Jpeg, "", 101), "quality 101");
}

TEST(ImageParameters, AreFoundWhereverPillowAndPiexifPutThem) {
  for (const json& expected : what_pillow_reads()) {
    const std::string name = expected["file"];
    const json& text = expected["parameters"];
    EXPECT_EQ(image_parameters(bytes_of(name), name).value_or("none"),
              text.is_null() ? "none" : text.get<std::string>())
        << name;
  }
}

TEST(ImageParameters, AreFoundInA1111sOwnFiles) {
  const auto folder = test::outside_file("known");
  if (!folder) GTEST_SKIP() << "TANDEM_TEST_DATA is not set";
  for (const char* name : {"automatic1111_cropped.png", "automatic1111_cropped.jpg"}) {
    EXPECT_THAT(image_parameters(test::read_file(*folder / name), name).value_or(""),
                testing::AllOf(testing::StartsWith("photo of a duck\nNegative prompt: monochrome\nSteps: 15,"),
                               testing::EndsWith("Model: realistic_realisticVisionV20_v20")));
  }
}

TEST(ImageParameters, SurviveEachFormat) {
  for (const ImageFormat format : kFormats) {
    for (const std::string& text :
         {"a"s, "très\nSteps: 3"s, "中 😀"s, "一一一"s, "\ufeffa"s, std::string(30000, 'x')}) {
      EXPECT_EQ(image_parameters(encode_image(dot, format, text), "x"), text) << static_cast<int>(format);
    }
    EXPECT_EQ(image_parameters(encode_image(dot, format, ""), "x"), std::nullopt);
  }
  EXPECT_THROWS(InputError, encode_image(dot, ImageFormat::Jpeg, std::string(33000, 'x')), "use PNG or WebP");
}

TEST(ImageParameters, AreBoundedAndNeedNoPixels) {
  const auto parameters_in = [](const std::string& stream) {
    return image_parameters(hollow_png(50000, 50000, png_chunk("zTXt", "parameters\0\0"s + stream)), "x");
  };
  EXPECT_EQ(parameters_in(deflated("a cat")), "a cat");
  EXPECT_EQ(parameters_in(deflated("a cat").substr(0, 6)), std::nullopt);
  EXPECT_THROWS(InputError, parameters_in(deflated(std::string(kMaxParametersBytes + 1, 'x'))),
                "longer than the limit");
}

}  // namespace
}  // namespace tandem
