#include <algorithm>
#include <array>
#include <utility>

#include "models/unet.h"

#include "base/format.h"

namespace tandem {
namespace {

constexpr size_t kMaxLevels = 6;
constexpr int64_t kMaxRepeats = 64;

/// Whether each block has cross-attention, from its class name.
std::vector<bool> read_blocks(Config& config, const std::string& key, const std::string& plain, size_t levels) {
  std::vector<bool> attends;
  for (const std::string& type : config.texts(key)) {
    if (type != plain && type != "CrossAttn" + plain) {
      config.refuse(key, formatted("Tandem supports only {0} and CrossAttn{0}", plain));
    }
    attends.push_back(type != plain);
  }
  if (attends.size() != levels) config.refuse(key, "expected one block for each of block_out_channels");
  return attends;
}

std::vector<UNetConfig::Level> read_levels(Config& config, int64_t groups) {
  const std::vector<int64_t> channels = config.integers("block_out_channels");
  const size_t count = channels.size();
  if (count < 1 || count > kMaxLevels) {
    config.refuse("block_out_channels", formatted("expected 1 to {} levels", kMaxLevels));
  }
  const auto down = read_blocks(config, "down_block_types", "DownBlock2D", count);
  const auto heads = config.integers("attention_head_dim", count, 8);  // Despite its name, the number of heads.
  // Small ControlNets write zeros here.
  const bool attends = std::ranges::count(down, true) > 0 || config.text("mid_block_type", "") != "UNetMidBlock2D";
  config.ignore({"transformer_layers_per_block"});
  const auto depths = attends ? config.integers("transformer_layers_per_block", count, 1) : std::vector<int64_t>(count);
  const int64_t resnets = config.integer("layers_per_block", 2, 1, kMaxRepeats);

  std::vector<UNetConfig::Level> levels;
  for (size_t i = 0; i < count; ++i) {
    if (channels[i] % groups != 0) config.refuse("norm_num_groups", "it must divide each of block_out_channels");
    if (channels[i] % heads[i] != 0) config.refuse("attention_head_dim", "it must divide block_out_channels");
    if (depths[i] > kMaxRepeats) config.refuse("transformer_layers_per_block", formatted("at most {}", kMaxRepeats));
    levels.push_back({channels[i], resnets, heads[i], depths[i], down[i]});
  }
  if (channels.front() % 2 != 0) config.refuse("block_out_channels", "the first must be even");
  return levels;
}

}  // namespace

UNetConfig UNetConfig::read_down_half(Config& config) {
  if (config.text("addition_embed_type", "") != "text_time") {
    config.refuse("addition_embed_type", "SDXL has text_time; this is another family of model");
  }
  constexpr std::array<std::pair<const char*, const char*>, 10> kFixed = {{
      {"act_fn", R"("silu")"},
      {"attention_type", R"("default")"},
      {"conv_in_kernel", "3"},
      {"conv_out_kernel", "3"},
      {"downsample_padding", "1"},
      {"mid_block_scale_factor", "1"},
      {"resnet_out_scale_factor", "1"},
      {"resnet_time_scale_shift", R"("default")"},
      {"time_embedding_type", R"("positional")"},
      {"only_cross_attention", "false"},
  }};
  for (const auto& [key, value] : kFixed) config.require(key, value);
  if (config.is_null("mid_block_type")) config.refuse("mid_block_type", "Tandem needs a middle block");
  // Dropout is for training, those heads are for another embedding, and attention always accumulates in fp32.
  config.ignore({"dropout", "addition_embed_type_num_heads", "upcast_attention"});

  UNetConfig c{.sample_size = config.integer("sample_size", 128),
               .in_channels = config.integer("in_channels", 4),
               .out_channels = config.integer("out_channels", 4),
               .context_width = config.integer("cross_attention_dim", 1280),
               .size_embedding_width = config.integer("addition_time_embed_dim", 256),
               .conditions_width = config.integer("projection_class_embeddings_input_dim", 2816),
               .norm = {config.integer("norm_num_groups", 32), static_cast<float>(config.number("norm_eps", 1e-5))},
               .attends_in_middle =
                   config.choice("mid_block_type", {"UNetMidBlock2DCrossAttn", "UNetMidBlock2D"}) != "UNetMidBlock2D",
               .linear_projection = config.flag("use_linear_projection", false),
               .cosines_first = config.flag("flip_sin_to_cos", true),
               .frequency_shift = static_cast<float>(config.number("freq_shift", 0))};
  c.levels = read_levels(config, c.norm.groups);
  if (c.size_embedding_width % 2 != 0) config.refuse("addition_time_embed_dim", "it must be even");
  return c;
}

UNetConfig UNetConfig::read(Config config) {
  config.choice("_class_name", {"UNet2DConditionModel"});
  config.require("mid_block_type", R"("UNetMidBlock2DCrossAttn")");
  // What a training run with moving averages leaves behind, as in the published inpainting model.
  config.ignore(
      {"decay", "inv_gamma", "min_decay", "optimization_step", "power", "update_after_step", "use_ema_warmup"});
  UNetConfig c = read_down_half(config);
  const auto up = read_blocks(config, "up_block_types", "UpBlock2D", c.levels.size());
  for (size_t i = 0; i < up.size(); ++i) c.levels[i].attends_up = up[up.size() - 1 - i];
  config.reject_unread();
  return c;
}

}  // namespace tandem
