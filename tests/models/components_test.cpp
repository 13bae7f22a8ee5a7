// Each component's tensors against diffusers in fp32, since the miniature's pictures would forgive small mistakes.
// TANDEM_TEST_MODEL=FOLDER checks that model instead, with its references in FOLDER.safetensors: the full-size check.
#include <algorithm>
#include <iostream>

#include "base/format.h"
#include "base/system.h"
#include "pipeline/pipeline.h"
#include "support/configs.h"
#include "support/references.h"
#include "support/rig.h"
#include "support/targets.h"

namespace tandem {
namespace {

class Components : public test::OnTarget {
 protected:
  /// Builds outputs named as their references are, and returns the narrowest type that it used.
  using Build = std::function<DType(Builder&, const SdxlConfig&, const test::References&)>;

  void expect_as_diffusers(const Build& build) {
    if (const auto folder = environment("TANDEM_TEST_MODEL")) return check(*folder, *folder + ".safetensors", build);
    check(test::data_file("second"), test::data_file("second.safetensors"), build);
    check(test::miniature_folder(), test::data_file("miniature.safetensors"), build);
  }

  void expect_unet_as_diffusers(const Precision& types) {
    expect_as_diffusers([&](Builder& b, const SdxlConfig& config, const test::References& r) {
      const UNetInputs inputs{r.input(b, "unet.latents", types.compute),
                              r.input(b, "unet.timestep", DType::F32),
                              {r.input(b, "unet.context", types.compute)},
                              r.input(b, "unet.pooled", types.compute),
                              r.input(b, "unet.time_ids", DType::F32)};
      b.output("unet.output", unet(b.component("unet", types), config.base.unet, inputs));
      return types.quantised.value_or(types.storage);
    });
  }

  void expect_decoder_as_diffusers() {
    // As the engine does. The CPU is scaled too, so that every build checks the scaling on real weights.
    const Precision last = precision.compute == DType::F32 ? precision : Precision{DType::F16, DType::F16};
    Precision body = last;
    body.scale = body.storage == DType::F16 ? kScaledFp16.scale : 1;
    expect_as_diffusers([&](Builder& b, const SdxlConfig& config, const test::References& r) {
      b.output("vae.output",
               vae_decode(b.component("vae", body), config.vae, r.input(b, "vae.latents", body.compute), last));
      return body.storage;
    });
  }

  const Precision precision = GetParam().precision;
  std::optional<RowTiling> tiling;

 private:
  void check(const std::filesystem::path& model, const std::filesystem::path& file, const Build& build) {
    const test::References references(file);
    test::Rig rig(*backend, model);
    Builder builder;
    builder.begin_stage("test");
    const DType dtype = build(builder, test::config_of(rig.checkpoint()), references);
    rig.start(builder.finish(), {.tiling = tiling})
        .run_stage(0, 1, [&](int, const Tensor& input, std::span<std::byte> target) {
          if (input.name != "ends") return references.fill(input.name, target);
          const test::Values ids = references.values<int32_t>("text_encoder_2.ids");
          for (int64_t row = 0; row < input.shape[0]; ++row) {
            const auto first = ids.begin() + row * 77;
            reinterpret_cast<int32_t*>(target.data())[row] =
                static_cast<int32_t>(std::max_element(first, first + 77) - ids.begin());
          }
        });
    for (const Output& output : rig.plan().outputs) {
      const std::string& name = rig.plan().graph.tensors[output.tensor].name;
      const double error = test::relative_error(rig.output(name), references.values(name));
      const double tolerance = references.tolerance(name, dtype);
      std::cout << formatted("{} {} in {}: error {:.2e}, allowed {:.2e}\n", file.stem().string(), name, name_of(dtype),
                             error, tolerance);
      EXPECT_LE(error, tolerance) << model << ' ' << name;
    }
  }
};

TEST_P(Components, FirstTextEncoder) {
  expect_as_diffusers([&](Builder& b, const SdxlConfig& config, const test::References& r) {
    const Value ids = r.input(b, "text_encoder.ids", DType::I32);
    const Scope s = b.component("text_encoder", precision);
    const ClipConfig& clip = *config.base.text[0];
    b.output("text_encoder.hidden", clip_states(s, clip, clip_tokens(s, clip, ids)).back());
    return precision.storage;
  });
}

TEST_P(Components, SecondTextEncoder) {
  expect_as_diffusers([&](Builder& b, const SdxlConfig& config, const test::References& r) {
    const Scope s = b.component("text_encoder_2", precision);
    const ClipConfig& clip = *config.base.text[1];
    const Value hidden =
        clip_states(s, clip, clip_tokens(s, clip, r.input(b, "text_encoder_2.ids", DType::I32))).back();
    b.output("text_encoder_2.pooled", clip_pooled(s, clip, hidden, b.input("ends", DType::I32, {2, 1})));
    b.output("text_encoder_2.hidden", hidden);
    return precision.storage;
  });
}

TEST_P(Components, UNet) { expect_unet_as_diffusers(precision); }

TEST_P(Components, UNetInEightBits) {
  if (precision.compute == DType::BF16) GTEST_SKIP() << "no --precision has 8-bit weights with bf16 activations";
  for (const DType dtype : {DType::I8, DType::R8, DType::F8}) {
    const bool suits = dtype == DType::I8 || GetParam().kind == BackendKind::Cpu || precision.compute == DType::F16;
    if (suits && backend->devices().front().capabilities.supports(dtype))
      expect_unet_as_diffusers({precision.compute, precision.storage, dtype});
  }
}

TEST_P(Components, Decoder) { expect_decoder_as_diffusers(); }

TEST_P(Components, DecoderInBandsThatSpill) {
  const int64_t tile_bytes = environment("TANDEM_TEST_MODEL") ? 128 * kMiB : 24 * kKiB;
  tiling = RowTiling{tile_bytes, tile_bytes};
  expect_decoder_as_diffusers();
}

INSTANTIATE_TEST_SUITE_P(, Components, ::testing::ValuesIn(test::network_targets()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
