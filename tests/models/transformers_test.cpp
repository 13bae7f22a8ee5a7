// Each network of Z-Image, FLUX.1 and FLUX.2 klein against diffusers and transformers in fp32.
// TANDEM_TEST_MODEL=FOLDER checks that model instead, with its references in FOLDER.safetensors: the full-size check.
#include <algorithm>
#include <iostream>
#include <limits>

#include "base/format.h"
#include "base/system.h"
#include "models/clip.h"
#include "models/flux.h"
#include "models/qwen.h"
#include "models/t5.h"
#include "models/z_image.h"
#include "pipeline/pipeline.h"
#include "support/references.h"
#include "support/rig.h"
#include "support/targets.h"

namespace tandem {
namespace {

/// One graph of one model, whose outputs are named as their references are.
class Network {
 public:
  Network(Backend& backend, const std::filesystem::path& model, Precision precision)
      : references_(model.string() + ".safetensors"), rig_(backend, model), precision_(precision) {
    // The CPU is scaled too where its weights are in fp16, so that every build checks the scaling.
    if (precision.storage == DType::F16) precision_.scale = kTransformerFp16Scale;
    builder.begin_stage("test");
  }

  Architecture architecture() const { return rig_.checkpoint().architecture(); }
  Config config(std::string_view component) const { return rig_.checkpoint().config(component); }
  Scope scope(std::string_view component) { return builder.component(component, precision_); }
  Value input(const std::string& name, DType dtype) { return references_.input(builder, name, dtype); }
  Value input(const std::string& name) { return input(name, precision_.compute); }
  std::vector<int32_t> integers(const std::string& name) const {
    const test::Values values = references_.values<int32_t>(name);
    return {values.begin(), values.end()};
  }

  template <class T>
  Value given(const Shape& shape, const std::vector<T>& values) {
    return builder.constant(shape, [values] { return values; });
  }

  Value embeddings(const std::string& component, std::string_view table_name) {
    const StoredTensor& table = rig_.checkpoint().tensors().at(formatted("{}.{}", component, table_name));
    const std::vector<int32_t> ids = integers(component + ".ids");
    const int64_t width = table.shape.back();
    std::vector<float> rows(ids.size() * width);
    for (size_t i = 0; i < ids.size(); ++i) table.read(ids[i] * width, width, DType::F32, &rows[i * width]);
    return given({1, std::ssize(ids), width}, rows);
  }

  /// The references keep only some rows of an encoder's output.
  void output_rows(const std::string& component, const Value& hidden) {
    const std::vector<int32_t> rows = integers(component + ".rows");
    const Value table =
        times(cast(hidden, DType::F32), 1 / hidden.scale).reshape({hidden.shape()[1], hidden.channels()});
    builder.output(component + ".hidden", gather(table, given({1, std::ssize(rows)}, rows), DType::F32));
  }

  void expect_as_references() {
    rig_.start(builder.finish(), {}).run_stage(0, 1, [&](int, const Tensor& input, std::span<std::byte> target) {
      references_.fill(input.name, target);
    });
    ASSERT_FALSE(rig_.plan().outputs.empty());
    for (const Output& output : rig_.plan().outputs) {
      const std::string& name = rig_.plan().graph.tensors[output.tensor].name;
      const double error = test::relative_error(rig_.output(name), references_.values(name));
      // diffusers has no error to give in fp16, which overflows there, so that too is held to bf16's.
      const double tolerance = references_.tolerance(name, precision_.storage == DType::F32 ? DType::F32 : DType::BF16);
      std::cout << formatted("{} {} in {}: error {:.2e}, allowed {:.2e}\n", rig_.checkpoint().name(), name,
                             name_of(precision_.storage), error, tolerance);
      EXPECT_LE(error, tolerance) << rig_.checkpoint().name() << ' ' << name;
    }
  }

  Builder builder;

 private:
  test::References references_;
  test::Rig rig_;
  Precision precision_;
};

class Transformers : public test::OnTarget {
 protected:
  void check(std::initializer_list<const char*> models, const std::function<void(Network&)>& build) {
    std::vector<std::filesystem::path> folders;
    for (const char* name : models) folders.push_back(test::data_file("families") / name);
    if (const auto folder = environment("TANDEM_TEST_MODEL")) folders = {*folder};
    for (const std::filesystem::path& folder : folders) {
      Network network(*backend, folder, GetParam().precision);
      build(network);
      network.expect_as_references();
    }
  }
};

TEST_P(Transformers, Denoiser) {
  check({"z-image-turbo", "flux-dev", "flux-schnell", "klein"}, [](Network& n) {
    const Scope s = n.scope("transformer");
    const Value latents = n.input("transformer.latents", DType::F32);
    const Value context = n.input("transformer.context");
    const Timesteps time{n.input("transformer.timestep", DType::F32), n.given({1, 1}, std::vector<int32_t>{0})};
    if (n.architecture() == Architecture::ZImage) {
      const int64_t words = context.shape()[1];
      const int64_t padded = round_up(words, kZImageTokenMultiple);
      std::vector<float> is_prompt(words, 1);
      is_prompt.resize(padded);
      const Value caption = padded > words ? concat_tokens(context, context.slice(1, 0, padded - words)) : context;
      const ZImageInputs inputs{latents, caption, n.given({1, padded, 1}, is_prompt), time};
      return n.builder.output("transformer.output", z_image(s, ZImageConfig::read(n.config("transformer")), inputs));
    }
    const FluxConfig config = FluxConfig::read(n.config("transformer"));
    FluxInputs inputs{{latents}, context, time};
    if (config.pooled_width > 0) inputs.pooled = n.input("transformer.pooled");
    if (config.embeds_guidance) inputs.guidance = n.input("transformer.guidance", DType::F32);
    n.builder.output("transformer.output", flux(s, config, inputs));
    if (!config.is_flux2) return;
    inputs.latents.push_back(n.input("transformer.reference", DType::F32));
    n.builder.output("transformer.output_with_reference", flux(s, config, inputs));
  });
}

TEST_P(Transformers, Clip) {
  check({"flux-dev"}, [](Network& n) {
    const Scope s = n.scope("text_encoder");
    const ClipConfig config = ClipConfig::read(n.config("text_encoder"));
    const Value hidden = clip_states(s, config, clip_tokens(s, config, n.input("text_encoder.ids", DType::I32))).back();
    const Value end = n.given({1, 1}, std::vector{n.integers("text_encoder.length").front() - 1});
    n.builder.output("text_encoder.pooled", clip_sentence(s, config, hidden, end));
  });
}

TEST_P(Transformers, T5) {
  check({"flux-dev"}, [](Network& n) {
    const Value embeddings = n.embeddings("text_encoder_2", kT5Embeddings);
    n.output_rows("text_encoder_2",
                  t5(n.scope("text_encoder_2"), T5Config::read(n.config("text_encoder_2")), embeddings));
  });
}

TEST_P(Transformers, Qwen) {
  check({"z-image-turbo", "klein"}, [](Network& n) {
    const QwenConfig config = QwenConfig::read(n.config("text_encoder"));
    const Value embeddings = n.embeddings("text_encoder", kQwenEmbeddings);
    std::vector<float> mask(n.integers("text_encoder.length").front());
    mask.resize(embeddings.shape()[1], -std::numeric_limits<float>::infinity());
    const std::vector<Value> states = qwen_states(n.scope("text_encoder"), config, embeddings, config.layers - 1,
                                                  n.given({std::ssize(mask), 1}, mask));
    const bool is_klein = n.architecture() == Architecture::Flux2Klein;
    n.output_rows("text_encoder", is_klein ? concat(concat(states[8], states[17], -1), states[26], -1) : states.back());
  });
}

TEST_P(Transformers, AutoencoderBothWays) {
  check({"flux-dev", "klein"}, [](Network& n) {
    const Scope s = n.scope("vae");
    const VaeConfig config = VaeConfig::read(n.config("vae"));
    n.builder.output("vae.output", vae_decode(s, config, n.input("vae.latents"), s.precision));
    n.builder.output("vae.moments", vae_moments(s, config, n.input("vae.image", DType::F32), s.precision));
  });
}

INSTANTIATE_TEST_SUITE_P(, Transformers, ::testing::ValuesIn(test::network_targets()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
