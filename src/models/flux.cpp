#include "models/flux.h"

#include <algorithm>

namespace tandem {
namespace {

constexpr float kGuidanceFactor = 1000;
/// FLUX.2 tells its reference images apart by steps of this on the first axis.
constexpr int64_t kReferenceStep = 10;

/// What adaLN gives one branch of a block.
struct AdaLn {
  Modulation norm;
  Value gate;
};

/// diffusers' names for what the text and the image each have in a double block.
struct StreamNames {
  const char *norm1, *norm2, *query, *key, *value, *query_norm, *key_norm, *feed_forward, *shared_modulation;
};
constexpr std::array<StreamNames, 2> kStreamNames = {
    {{"norm1_context", "norm2_context", "add_q_proj", "add_k_proj", "add_v_proj", "norm_added_q", "norm_added_k",
      "ff_context", "double_stream_modulation_txt"},
     {"norm1", "norm2", "to_q", "to_k", "to_v", "norm_q", "norm_k", "ff", "double_stream_modulation_img"}}};
constexpr size_t kText = 0, kImage = 1;
using Streams = std::array<Value, 2>;

// In every block the values and keys come first, so that bands of rows send them while they compute the rest.
class Flux {
 public:
  Flux(const Scope& s, const FluxConfig& config, const FluxInputs& inputs)
      : s_(s), c_(config), in_(inputs), bias_(!config.is_flux2), text_tokens_(inputs.context.shape()[1]) {}

  Value build() {
    embed_conditions();
    Streams x = embed_tokens();
    for (int64_t i = 0; i < c_.double_blocks; ++i) x = double_block(s_["transformer_blocks"][i], x);
    Value joined = s_.builder->concat_sequence(x);
    for (int64_t i = 0; i < c_.single_blocks; ++i) joined = single_block(s_["single_transformer_blocks"][i], joined);
    return finish(joined);
  }

 private:
  Value embedder(const Scope& s, const Value& x) const {
    return linear(s["linear_2"], silu(linear(s["linear_1"], x, c_.width, bias_)), c_.width, bias_);
  }

  void embed_conditions() {
    const Scope s = s_[c_.is_flux2 ? "time_guidance_embed" : "time_text_embed"].unquantised();
    Value sum = embedder(s["timestep_embedder"], time_features(s["time_proj"], in_.time.all));
    if (c_.embeds_guidance) {
      sum = sum + embedder(s["guidance_embedder"],
                           time_features(s["time_proj"], times(in_.guidance.value(), kGuidanceFactor)));
    }
    if (c_.pooled_width > 0) sum = sum + embedder(s["text_embedder"], in_.pooled.value());
    conditions_ = silu(sum);
    const auto one_for_the_scale = [width = c_.width] {
      std::vector<float> values(3 * width);
      std::fill_n(values.begin() + width, width, 1.0F);
      return values;
    };
    unit_scale_ = cast(s.builder->constant({3 * c_.width}, one_for_the_scale), s.precision.compute);
  }

  /// The layer gives a shift, a scale and a gate for each branch.
  std::vector<AdaLn> modulate(const Scope& s, int64_t branches) const {
    const Value table = linear(s["linear"], conditions_, 3 * branches * c_.width, bias_);
    const Value by_branch = table.reshape({table.batch(), branches, 3 * c_.width});
    const Value row = in_.time.current((by_branch + unit_scale_).reshape(table.shape()));
    const auto part = [&](int64_t i) { return row.slice(-1, i * c_.width, (i + 1) * c_.width); };
    std::vector<AdaLn> result;
    for (int64_t i = 0; i < 3 * branches; i += 3) result.push_back({{part(i + 1), part(i)}, part(i + 2)});
    return result;
  }

  /// FLUX.2 makes each on first use.
  const std::vector<AdaLn>& modulation(std::vector<AdaLn>& latest, const Scope& block, const char* own,
                                       const char* shared, int64_t branches) const {
    if (!c_.is_flux2 || latest.empty()) latest = modulate(c_.is_flux2 ? s_[shared] : block[own], branches);
    return latest;
  }

  Streams embed_tokens() {
    std::vector<PositionGrid> grids = {{.columns = text_tokens_, .column_axis = c_.is_flux2 ? 3 : -1}};
    std::vector<Value> images;
    for (const Value& latents : in_.latents) {
      grids.push_back(image_positions(latents.shape(), kReferenceStep * std::ssize(images)));
      images.push_back(to_tokens(s_, latents, PatchOrder::ChannelsFirst));
    }
    const Value patches = images.size() == 1 ? images.front() : s_.builder->concat_sequence(images);
    const int64_t all_tokens = text_tokens_ + patches.shape()[1];
    s_.builder->place_in_sequence(patches, {text_tokens_, all_tokens});
    const Value image = scaled(s_, linear(s_["x_embedder"].unquantised(), patches, c_.width, bias_));
    const Value text = scaled(s_, linear(s_["context_embedder"].unquantised(), in_.context, c_.width, bias_));
    s_.builder->place_in_sequence(text, {0, all_tokens});
    angles_ = rotary_table(*s_.builder, c_.rope, std::move(grids));
    return {text, image};
  }

  Value of_stream(const Value& joined, size_t stream) const {
    return stream == kText ? joined.slice(1, 0, text_tokens_) : joined.slice(1, text_tokens_, joined.shape()[1]);
  }

  Value add_gated(const Value& x, const Value& branch, const AdaLn& by) const {
    return x + scaled(s_, branch) * by.gate;
  }

  /// FLUX.2's SwiGLU, from the outputs of a layer that begin at `first`.
  Value swiglu(const Scope& layer, const Value& x, int64_t first) const {
    const int64_t outputs = first + 2 * c_.mlp_width;
    return scaled(s_,
                  gated_linear({layer, first + c_.mlp_width}, {layer, first}, x, c_.mlp_width, OpKind::Silu, outputs));
  }

  Value feed_forward(const Scope& s, const Value& x) const {
    if (c_.is_flux2) return linear(s["linear_out"], swiglu(s["linear_in"], x, 0), c_.width, bias_);
    return linear(s["net"][2], tanh_gelu(linear(s["net"][0]["proj"], x, c_.mlp_width)), c_.width);
  }

  Streams double_block(const Scope& s, Streams x) {
    s.as_block(c_.is_flux2 ? "Flux2TransformerBlock" : "FluxTransformerBlock");
    const Scope attn = s["attn"];
    Streams normed;
    for (const size_t i : {kText, kImage}) {
      const StreamNames& names = kStreamNames.at(i);
      const AdaLn& by = modulation(double_modulations_.at(i), s, names.norm1, names.shared_modulation, 2).front();
      normed.at(i) = layer_norm(s[names.norm1], x.at(i), by.norm, c_.epsilon);
    }
    const auto project = [&](const char* StreamNames::* layer, const char* StreamNames::* norm = nullptr) {
      Streams parts;
      for (const size_t i : {kText, kImage}) {
        const StreamNames& names = kStreamNames.at(i);
        parts.at(i) = linear(attn[names.*layer], normed.at(i), c_.width, bias_);
        if (norm != nullptr) parts.at(i) = rotary(attn[names.*norm], parts.at(i), of_stream(angles_, i), c_.epsilon);
      }
      return s.builder->concat_sequence(parts);
    };
    const Value value = project(&StreamNames::value);
    const Value key = project(&StreamNames::key, &StreamNames::key_norm);
    const Value mixed = attention(project(&StreamNames::query, &StreamNames::query_norm), key, value, c_.heads);
    for (const size_t i : {kText, kImage}) {
      const StreamNames& names = kStreamNames.at(i);
      const std::vector<AdaLn>& by = double_modulations_.at(i);
      const Scope out = i == kText ? attn["to_add_out"] : attn["to_out"][0];
      Value& own = x.at(i) = add_gated(x.at(i), linear(out, of_stream(mixed, i), c_.width, bias_), by[0]);
      own = add_gated(own, feed_forward(s[names.feed_forward], layer_norm(s[names.norm2], own, by[1].norm, c_.epsilon)),
                      by[1]);
    }
    return x;
  }

  /// Its last layer takes the attention's result beside the MLP's. Each goes through its own columns, so nothing is
  /// joined.
  Value single_block(const Scope& s, const Value& x) {
    s.as_block(c_.is_flux2 ? "Flux2SingleTransformerBlock" : "FluxSingleTransformerBlock");
    const Scope attn = s["attn"];
    const AdaLn& by = modulation(single_modulation_, s, "norm", "single_stream_modulation", 1).front();
    const Value normed = layer_norm(s["norm"], x, by.norm, c_.epsilon);
    const auto project = [&](int64_t index) {
      if (!c_.is_flux2) return linear(attn[std::array{"to_q", "to_k", "to_v"}.at(index)], normed, c_.width);
      const Shape stored{3 * c_.width + 2 * c_.mlp_width, c_.width};
      return partial_linear(attn["to_qkv_mlp_proj"], normed, stored, index * c_.width, c_.width);
    };
    const Value value = project(2);
    const Value key = rotary(attn["norm_k"], project(1), angles_, c_.epsilon);
    const Value query = rotary(attn["norm_q"], project(0), angles_, c_.epsilon);
    const Value hidden = c_.is_flux2 ? swiglu(attn["to_qkv_mlp_proj"], normed, 3 * c_.width)
                                     : tanh_gelu(linear(s["proj_mlp"], normed, c_.mlp_width));

    const Scope out = c_.is_flux2 ? attn["to_out"] : s["proj_out"];
    const Shape stored{c_.width, c_.width + c_.mlp_width};
    const Value with_mlp = add_gated(x, partial_linear(out, hidden, stored, 0, c_.width, /*first_input=*/c_.width), by);
    const Value mixed = attention(query, key, value, c_.heads);
    return add_gated(with_mlp, partial_linear(out, mixed, stored, 0, c_.width, /*first_input=*/0, bias_), by);
  }

  Value finish(const Value& joined) const {
    const Shape& shape = in_.latents.front().shape();
    const Value image = joined.slice(1, text_tokens_, text_tokens_ + shape.elements() / c_.token_width);
    // Here the scale comes before the shift.
    const Value table = linear(s_["norm_out"]["linear"].unquantised(), conditions_, 2 * c_.width, bias_);
    const Value row = in_.time.current(table + unit_scale_.slice(0, c_.width, 3 * c_.width));
    const Modulation by{row.slice(-1, 0, c_.width), row.slice(-1, c_.width, 2 * c_.width)};
    const Value normed = layer_norm(s_["norm_out"], image, by, c_.epsilon);
    return to_latents(linear(s_["proj_out"].unquantised(), normed, c_.token_width, bias_), shape,
                      PatchOrder::ChannelsFirst);
  }

  const Scope s_;
  const FluxConfig& c_;
  const FluxInputs& in_;
  const bool bias_;
  const int64_t text_tokens_;
  /// After its activation, [calls, width].
  Value conditions_;
  /// Added to a shift, a scale and a gate, since a norm is multiplied by one more than its scale.
  Value unit_scale_;
  Value angles_;
  std::array<std::vector<AdaLn>, 2> double_modulations_;
  std::vector<AdaLn> single_modulation_;
};

}  // namespace

FluxConfig FluxConfig::read(Config config) {
  constexpr int64_t kMaxBlocks = 256;
  const bool is_flux2 =
      config.choice("_class_name", {"FluxTransformer2DModel", "Flux2Transformer2DModel"}) != "FluxTransformer2DModel";
  config.require("patch_size", "1");
  config.require("timestep_guidance_channels", "256");
  FluxConfig c{.is_flux2 = is_flux2,
               .heads = config.integer("num_attention_heads", is_flux2 ? 48 : 24),
               .double_blocks = config.integer("num_layers", is_flux2 ? 8 : 19, 1, kMaxBlocks),
               .single_blocks = config.integer("num_single_layers", is_flux2 ? 48 : 38, 1, kMaxBlocks),
               .token_width = config.integer("in_channels", is_flux2 ? 128 : 64),
               .context_width = config.integer("joint_attention_dim", is_flux2 ? 15360 : 4096),
               .pooled_width = is_flux2 ? 0 : config.integer("pooled_projection_dim", 768),
               .embeds_guidance = config.flag("guidance_embeds", is_flux2),
               .epsilon = static_cast<float>(config.number("eps", 1e-6)),
               .rope = {config.integers("axes_dims_rope"), config.number("rope_theta", is_flux2 ? 2000 : 10000)}};
  const std::vector<int64_t> usual_axes =
      is_flux2 ? std::vector<int64_t>{32, 32, 32, 32} : std::vector<int64_t>{16, 56, 56};
  if (c.rope.axes.empty()) c.rope.axes = usual_axes;
  if (c.rope.axes.size() != usual_axes.size() || c.rope.head_width() != config.integer("attention_head_dim", 128) ||
      std::ranges::any_of(c.rope.axes, [](int64_t channels) { return channels % 2 != 0; })) {
    config.refuse("axes_dims_rope", "expected an even number for each axis, which sum to attention_head_dim");
  }
  c.width = c.heads * c.rope.head_width();
  const double ratio = config.number("mlp_ratio", is_flux2 ? 3 : 4);
  if (ratio < 1 || ratio > 16) config.refuse("mlp_ratio", "expected 1 to 16");
  c.mlp_width = static_cast<int64_t>(static_cast<double>(c.width) * ratio);
  if (config.integer("out_channels", c.token_width) != c.token_width) {
    config.refuse("out_channels", "it must equal in_channels; Tandem runs neither FLUX.1 Fill nor its control models");
  }
  config.reject_unread();
  return c;
}

Value flux(const Scope& s, const FluxConfig& config, const FluxInputs& inputs) {
  return Flux(s, config, inputs).build();
}

}  // namespace tandem
