#include <algorithm>
#include <future>
#include <nlohmann/json.hpp>

#include "base/config.h"
#include "formats/image/image_file.h"
#include "formats/safetensors_bytes.h"
#include "support/files.h"
#include "support/throws.h"
#include "vision/bilinear.h"
#include "vision/canny.h"
#include "vision/face.h"
#include "vision/mask.h"
#include "vision/resize.h"

namespace tandem {
namespace {
using testing::ElementsAre;
using Numbers = std::vector<double>;

std::string content_of(const std::string& name) { return test::read_file(test::data_file(name)); }
Image image_at(const std::string& name) { return decode_image(content_of(name), name).image; }
Image scene() { return image_at("images/scene.png"); }

/// Runs `operation` with the arguments of each reference of that name, and expects its very bytes.
void expect_references(const std::string& name, Image (*operation)(const Numbers&)) {
  int found = 0;
  for (const nlohmann::json& reference : parse_json(content_of("images/results.json"), "results.json")) {
    if (reference["operation"].get<std::string>() != name) continue;
    ++found;
    const std::string file = reference["file"];
    const Image expected = image_at("images/" + file);
    const Image made = operation(reference["arguments"].get<Numbers>());
    ASSERT_EQ(made.width, expected.width) << file;
    ASSERT_EQ(made.height, expected.height) << file;
    ASSERT_EQ(made.rgb.size(), expected.rgb.size()) << file;
    int wrong = 0;
    for (size_t i = 0; i < made.rgb.size(); ++i) wrong += made.rgb[i] != expected.rgb[i] ? 1 : 0;
    EXPECT_EQ(wrong, 0) << file;
  }
  EXPECT_GT(found, 0);
}

TEST(Resize, IsPillows) {
  expect_references("resize", [](const Numbers& size) { return resize(scene(), size[0], size[1]); });
  expect_references("cover", [](const Numbers& size) { return cover(scene(), size[0], size[1]); });
  expect_references("clip_crop", [](const Numbers& side) { return clip_crop(scene(), side[0]); });
}

TEST(Resize, TakesTheThinnestImages) {
  const std::vector<uint8_t> grey(3 * kMaxImageSide, 77);
  for (const Image& line : {Image{1, kMaxImageSide, grey}, Image{kMaxImageSide, 1, grey}}) {
    for (const Image& square : {resize(line, 8, 8), cover(line, 8, 8), clip_crop(line, 8)}) {
      EXPECT_THAT(square.rgb, testing::AllOf(testing::SizeIs(3 * 8 * 8), testing::Each(77)));
    }
  }
  EXPECT_THROWS(Error, cover(scene(), 0, 8), "cannot resize a 53x70 image to 0x8");
}

TEST(Bilinear, IsOpenCvs) {
  expect_references("bilinear", [](const Numbers& size) { return resize_bilinear(scene(), size[0], size[1]); });
  expect_references("warp", [](const Numbers& n) { return warp(scene(), {{n[0], n[1]}, {n[2], n[3]}}, n[4]); });
}

TEST(Canny, IsOpenCvs) {
  expect_references("canny", [](const Numbers& thresholds) { return canny(scene(), thresholds[0], thresholds[1]); });
}

TEST(Mask, IsPillowsGreyCutAtOneHalf) {
  expect_references("mask", [](const Numbers& size) {
    const Size sides{static_cast<int>(size[0]), static_cast<int>(size[1])};
    return from_mask(to_mask(cover(scene(), sides.width, sides.height)), sides);
  });
}

TEST(Mask, IsReadInTheWayThatIsAsked) {
  // Clear, a faint dark stroke, opaque black and opaque white, as they are once flattened onto white.
  DecodedImage mask{{4, 1}, {0, 100, 255, 255}};
  for (const uint8_t grey : {255, 155, 0, 255}) mask.image.rgb.insert(mask.image.rgb.end(), 3, grey);
  EXPECT_THAT(to_mask(mask_picture(mask, MaskMode::White)), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(to_mask(mask_picture(mask, MaskMode::Opaque)), ElementsAre(0, 0, 1, 1));
  EXPECT_THAT(to_mask(mask_picture(mask, MaskMode::Transparent)), ElementsAre(1, 1, 0, 0));
  mask.alpha = {0, 10, 60, 50};
  EXPECT_THAT(to_mask(mask_picture(mask, MaskMode::Opaque)), ElementsAre(0, 0, 1, 1)) << "a faint brush";
}

TEST(Mask, KeepsAThinStrokeWhenItShrinks) {
  EXPECT_THAT(stretch_mask({0, 0, 0, 0, 0, 1, 0, 0, 0}, {9, 1}, {3, 1}), ElementsAre(0, 1, 0));
  EXPECT_THAT(stretch_mask({0, 1}, {2, 1}, {4, 1}), ElementsAre(0, 0, 1, 1));
}

Face face_at(const Numbers& points, int width, int height) {
  Face face{.keypoints = Keypoints(), .width = width, .height = height};
  for (size_t i = 0; i < face.keypoints->size(); ++i) {
    (*face.keypoints)[i] = {static_cast<float>(points[2 * i]), static_cast<float>(points[2 * i + 1])};
  }
  return face;
}

TEST(KeypointImage, IsInstantIds) {
  expect_references("keypoints",
                    [](const Numbers& points) { return draw_keypoints(face_at(points, 100, 100), 100, 100); });
}

TEST(KeypointImage, FollowsThePhotoWhenThatIsScaledAndCropped) {
  const Face wide = face_at({160, 60, 240, 70, 200, 110, 170, 150, 230, 160}, 400, 200);
  const Face square = face_at({30, 30, 70, 35, 50, 55, 35, 75, 65, 80}, 100, 100);
  EXPECT_TRUE(draw_keypoints(wide, 100, 100).rgb == draw_keypoints(square, 100, 100).rgb);
}

std::filesystem::path detector() { return test::data_file("faces/antelopev2/scrfd_10g_bnkps.onnx"); }
std::filesystem::path recogniser() { return test::data_file("faces/antelopev2/glintr100.onnx"); }
Face insightfaces(const std::string& name) { return parse_face(content_of("faces/" + name + ".json"), name); }

TEST(FaceFinder, FindsWhatInsightfaceFindsFromAnyThread) {
  // ONNX Runtime's sums vary with the processor. In turn a few warped pixels may round the other way, and each moves an
  // embedding's value by about 0.08 / 127.5.
  constexpr double kPixels = 0.002;
  constexpr double kValues = 0.005;
  const FaceFinder finder(detector(), recogniser());
  std::vector<std::pair<std::string, std::future<Face>>> searches;
  // "group" has three faces, and "tight" is found only inside a border.
  for (const std::string name : {"portrait", "pose", "group", "tight"}) {
    const auto search = [&finder, name] { return finder.largest_face(image_at("faces/" + name + ".png"), name); };
    searches.emplace_back(name, std::async(std::launch::async, search));
  }
  for (auto& [name, search] : searches) {
    SCOPED_TRACE(name);
    const Face face = search.get();
    const Face expected = insightfaces(name);
    EXPECT_EQ(face.width, expected.width);
    EXPECT_EQ(face.height, expected.height);
    for (size_t i = 0; i < face.keypoints->size(); ++i) {
      EXPECT_NEAR(face.keypoints->at(i).x, expected.keypoints->at(i).x, kPixels);
      EXPECT_NEAR(face.keypoints->at(i).y, expected.keypoints->at(i).y, kPixels);
    }
    EXPECT_THAT(face.embedding, testing::Pointwise(testing::FloatNear(kValues), expected.embedding));
  }
}

TEST(FaceFinder, NamesAPhotoWithoutAFace) {
  const FaceFinder finder(detector(), recogniser());
  EXPECT_THROWS(NoFace, finder.largest_face(image_at("faces/nobody.png"), "me.jpg"), "me.jpg: no face was found");
  EXPECT_THROWS(NoFace, finder.largest_face({1, 2000, std::vector<uint8_t>(6000)}, "line"), "line: no face");
}

TEST(FaceFinder, NamesAWrongModel) {
  const test::TempFolder folder;
  test::write_file(folder / "cut.onnx", test::read_file(detector()).substr(0, 999));
  test::write_file(folder / "pointer.onnx", test::kLfsPointer);
  EXPECT_THROWS(InputError, FaceFinder(folder / "absent.onnx", recogniser()), "absent.onnx");
  EXPECT_THROWS(InputError, FaceFinder(folder / "cut.onnx", recogniser()), "cut.onnx cannot be used as the face det");
  EXPECT_THROWS(InputError, FaceFinder(folder / "pointer.onnx", recogniser()), "Git LFS pointer");
  EXPECT_THROWS(InputError, FaceFinder(recogniser(), recogniser()), "the number of its outputs is 1, not 9");
  EXPECT_THROWS(InputError, FaceFinder(detector(), detector()), "cannot be used as the face recogniser");
}

TEST(ReadyFace, IsReadBackExactly) {
  Face face = insightfaces("portrait");
  face.embedding = {1.0F / 3, -1e-20F, 65504};
  const Face again = parse_face(to_json(face), "x");
  EXPECT_EQ(again.embedding, face.embedding);
  EXPECT_EQ(again.keypoints->back().y, face.keypoints->back().y);
  EXPECT_THAT((std::array{again.width, again.height}), ElementsAre(192, 256));
  EXPECT_FALSE(parse_face(to_json(Face{{1, 2}}), "x").keypoints);
}

TEST(ReadyFace, NamesWhatIsWrong) {
  const auto with = [](std::string_view more) { parse_face(formatted(R"({{"embedding": [1], {}}})", more), "x"); };
  const std::string points = R"("keypoints": [[1, 2], [1, 2], [1, 2], [1, 2], [1, 2]])";
  EXPECT_THROWS(InputError, parse_face("[1]", "me.json"), "me.json: a ready face is a JSON object");
  EXPECT_THROWS(InputError, parse_face("{}", "x"), R"("embedding" is missing)");
  EXPECT_THROWS(InputError, parse_face(R"({"embedding": [1e9]})", "x"), "between -65504 and 65504");
  EXPECT_THROWS(InputError, with(R"("keypoint": [])"), "did you mean 'keypoints'?");
  EXPECT_THROWS(InputError, with(R"("keypoints": [[1, 2]], "size": [8, 8])"), "five points");
  EXPECT_THROWS(InputError, with(points), R"("size" is missing)");
  EXPECT_THROWS(InputError, with(points + R"(, "size": [0, 8])"), R"("size" is '[0,8]')");
}

}  // namespace
}  // namespace tandem
