#include "engine/harness.h"

namespace tandem {
namespace {

class Transformers : public test::EngineTest, public ::testing::WithParamInterface<const char*> {
 protected:
  ImageResult draw(std::string prompt) {
    const Request request{.prompt = std::move(prompt), .size = Size{256, 256}, .steps = 1, .seed = 1};
    test::Gallery gallery;
    gallery.submit(*engine, std::span(&request, 1))->wait();
    return gallery.pictures.at(0);
  }
};

TEST_P(Transformers, ANewPromptUploadsNoWeightAgain) {
  options.checkpoint.model = test::data_file("families") / GetParam();
  start(1);
  const ImageResult first = draw("a fox");
  const int64_t uploaded = backend->slices[0].uploaded_bytes;
  EXPECT_GT(uploaded, first.usage.front().planned.resident_weight_bytes / 2);

  // Z-Image pads to a multiple of 32 tokens, so these have a plan of their own.
  std::string many_tokens;
  for (int i = 0; i < 70; ++i) many_tokens += "fox ";
  for (const std::string& prompt : {std::string("a hen"), many_tokens, std::string("an owl")}) {
    EXPECT_NE(draw(prompt).image.rgb, first.image.rgb);
    EXPECT_EQ(backend->slices[0].uploaded_bytes, uploaded) << prompt;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Transformers, ::testing::Values("z-image-turbo", "flux-dev", "klein"));

}  // namespace
}  // namespace tandem
