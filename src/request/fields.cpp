#include "request/fields.h"

#include <type_traits>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"
#include "request/values.h"

namespace tandem {
namespace {

std::string parse_hires_upscaler(std::string_view text) {
  return to_lower(trim(text)) == "latent" ? "" : parse_upscaler(text);
}

using Kind = Field::Kind;
using Shown = std::optional<std::string>;

template <int Most, int Least = 1>
int count(std::string_view text) {
  return parse_whole_number(text, Least, Most);
}

template <class Enum, const auto& Names>
Enum choice(std::string_view text) {
  return static_cast<Enum>(parse_choice(text, Names));
}

template <int Least, int Most>
double number(std::string_view text) {
  return parse_number(text, Least, Most);
}

constexpr auto kFraction = number<0, 1>;
constexpr auto kScale = number<-kMaxAdapterScale, kMaxAdapterScale>;

Shown show(Size size) { return to_string(size); }
Shown show(const std::string& text) { return text.empty() ? Shown() : text; }
Shown show(const std::optional<std::string>& text) { return text; }
Shown show(const Attachment& file) { return file.name; }
Shown show(CannyThresholds canny) { return formatted("canny:{},{}", canny.low, canny.high); }
Shown show(Margins m) { return formatted("{},{},{},{}", m.left, m.top, m.right, m.bottom); }
Shown show(bool flag) { return flag ? Shown("true") : Shown(); }

template <class T>
Shown show(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(name_of(value));
  } else {
    return formatted("{}", value);
  }
}

template <class T>
Shown show(const std::optional<T>& value) {
  return value ? show(*value) : std::nullopt;
}

template <auto Parse>
constexpr Kind kind_of() {
  using Value = decltype(Parse(""));
  if (std::is_same_v<Value, bool>) return Kind::Flag;
  if (std::is_same_v<Value, int> || std::is_same_v<Value, std::optional<uint64_t>>) return Kind::Integer;
  return std::is_same_v<Value, double> ? Kind::Number : std::is_same_v<Value, Attachment> ? Kind::File : Kind::Word;
}

template <auto Member, auto Parse>
Field field(std::string_view name, std::string_view value_name, std::string help) {
  Field made{name, value_name, std::move(help)};
  made.kind = value_name == "TEXT" ? Kind::Prose : kind_of<Parse>();
  made.assign = [](Request& request, std::string_view text, size_t) { request.*Member = Parse(text); };
  made.show = [](const Request& request, size_t) { return show(request.*Member); };
  made.count = [](const Request&) { return size_t{1}; };
  if constexpr (kind_of<Parse>() == Kind::File) {
    made.attachment = [](Request& request, size_t) -> auto& { return request.*Member; };
  }
  return made;
}

/// The fields of one list of adapters.
template <auto List, int Most>
struct Entries {
  static auto& at(Request& request, size_t index) {
    if (std::cmp_greater_equal(index, Most)) throw InputError("a request may have at most {} of these", Most);
    auto& entries = request.*List;
    if (entries.size() <= index) entries.resize(index + 1);
    return entries[index];
  }

  template <auto Member, auto Parse>
  Field member(std::string_view name, std::string_view key, std::string_view value_name, std::string help = "") const {
    Field made{name, value_name, std::move(help), {}, kind_of<Parse>(), list, key};
    made.assign = [](Request& request, std::string_view text, size_t i) { at(request, i).*Member = Parse(text); };
    made.show = [](const Request& request, size_t i) { return show((request.*List)[i].*Member); };
    made.count = [](const Request& request) { return (request.*List).size(); };
    made.clear = [](Request& request) { (request.*List).clear(); };
    if constexpr (kind_of<Parse>() == Kind::File) {
      made.attachment = [](Request& request, size_t i) -> auto& { return at(request, i).*Member; };
    }
    return made;
  }

  std::string_view list;
};

Field assigned_by(Field field, decltype(Field::assign) assign) {
  field.assign = assign;
  return field;
}

std::vector<Field> basic_fields() {
  const auto set_sampler = [](Request& request, std::string_view text, size_t) {
    request.sampler = parse_sampler(text);
    if (const auto schedule = schedule_in_sampler_name(text)) request.schedule = schedule;
  };
  return {
      field<&Request::prompt, parse_prose>("prompt", "TEXT",
                                           formatted("What to draw, in at most {} KiB", kMaxPromptBytes / kKiB)),
      field<&Request::negative, parse_negative>("negative", "TEXT", "What to keep out of the picture"),
      field<&Request::literal, parse_flag>(
          "literal", "", "Take (word:1.2), [a|b], {a|b}, __name__, BREAK and <lora:...> as plain text"),
      field<&Request::size, parse_size>(
          "size", "WxH",
          formatted("Pixels, in multiples of {} from {} to {} (default: the model's, in the shape of any image given)",
                    kSideMultiple, kMinSide, kMaxSide)),
      field<&Request::steps, count<kMaxSteps>>(
          "steps", "N",
          formatted("Denoising steps, up to {} (default: the model's, for SDXL {})", kMaxSteps, kDefaultSteps)),
      field<&Request::guidance, number<0, kMaxGuidance>>(
          "guidance", "X",
          formatted("How closely to follow the prompt, up to {}; 1 or less turns guidance off (default: the model's, "
                    "for SDXL {})",
                    kMaxGuidance, kDefaultGuidance)),
      field<&Request::guidance_rescale, kFraction>(
          "guidance-rescale", "X", "0 to 1: keeps strong guidance from burning the colours (default: 0)"),
      field<&Request::seed, parse_seed>("seed", "N", "The first image's seed; image i has N+i (default: -1, random)"),
      field<&Request::count, count<kMaxImages>>("count", "N",
                                                formatted("Images for each prompt, up to {} (default: 1)", kMaxImages)),
      assigned_by(field<&Request::sampler, parse_sampler>(
                      "sampler", "NAME", formatted("One of {} (default: the model's)", sampler_names())),
                  set_sampler),
      // After the sampler, so that this field overrides a schedule that is part of the sampler's name.
      field<&Request::schedule, parse_schedule>("schedule", "NAME",
                                                formatted("One of {} (default: the model's)", schedule_names())),
      field<&Request::rng, parse_rng>("rng", "cpu|cuda",
                                      "Whose noise a seed gives: PyTorch's on a CPU, or A1111's (default: cpu)"),
      field<&Request::clip_skip, count<kMaxClipSkip>>(
          "clip-skip", "N", "Stop the text encoders N layers from the end, as A1111 counts (default: 2)"),
      field<&Request::conventions, parse_conventions>(
          "conventions", "diffusers|a1111", "Whose schedules and counts of steps to follow (default: diffusers)"),
  };
}

std::vector<Field> variation_fields() {
  return {
      field<&Request::variation_strength, kFraction>(
          "variation-strength", "X",
          "0 to 1: how far the noise moves from the seed's. The images then share that seed"),
      field<&Request::variation_seed, parse_seed>("variation-seed", "N",
                                                  "Towards whose noise; image i has N+i (default: the seed plus 1)"),
      Entries<&Request::grid, kMaxGridAxes>{"grid"}.member<&GridAxis::text, parse_prose>(
          "grid", "axis", "OPTION=A,B",
          formatted("Draw each value of an option, or with replace=WORD,OTHER of a word, and a labelled sheet; up to "
                    "{} times",
                    kMaxGridAxes)),
  };
}

std::vector<Field> model_fields() {
  return {
      field<&Request::model, parse_name>(
          "model", "NAME",
          "A folder, a file, a name under --models-dir, a hub name or miniature (default: the first under "
          "--models-dir, or else SDXL base from the hub)"),
      field<&Request::vae, parse_name>("vae", "NAME", "A VAE in place of the model's, or none for the one inside it"),
      Entries<&Request::text_encoders, kMaxTextEncoders>{"text-encoder"}.member<&TextEncoderUse::name, parse_name>(
          "text-encoder", "name", "NAME",
          "A text encoder for FLUX or Z-Image (default: the model's, or one that fits)"),
      field<&Request::model_type, choice<ModelType, kModelTypes>>(
          "model-type", "base|distilled", "Which defaults FLUX or Z-Image takes (default: what the model says it is)"),
      field<&Request::prediction, parse_prediction>(
          "prediction", "NAME", formatted("One of {} (default: what the model declares)", join(kPredictionTypes))),
      field<&Request::refiner, parse_name>("refiner", "NAME", "A model that takes the last steps"),
      field<&Request::refiner_start, kFraction>(
          "refiner-start", "X", formatted("0 to 1: where it takes over (default: {})", kDefaultRefinerStart)),
  };
}

std::vector<Field> editing_fields() {
  return {
      field<&Request::image, parse_attachment>("image", "FILE", "A PNG, JPEG or WebP to start from"),
      field<&Request::mask, parse_attachment>("mask", "FILE",
                                              "Repaint the image only where this is white, painted or cut out"),
      field<&Request::mask_mode, choice<MaskMode, kMaskModes>>(
          "mask-mode", "NAME",
          formatted("What it repaints: one of {} (default: told from the mask)", join(kMaskModes))),
      field<&Request::mask_blur, count<kMaxMaskBlur, 0>>(
          "mask-blur", "N", formatted("Pixels by which its edge is softened (default: {})", kDefaultMaskBlur)),
      field<&Request::mask_area, choice<MaskArea, kMaskAreas>>(
          "mask-area", "picture|masked", "Draw the whole picture (default), or the box around the mask, enlarged"),
      field<&Request::mask_padding, count<kMaxSide, 0>>(
          "mask-padding", "N", formatted("Pixels around the mask in that box (default: {})", kDefaultMaskPadding)),
      field<&Request::mask_fill, choice<MaskFill, kMaskFills>>(
          "mask-fill", "NAME", formatted("What is under it at first: one of {} (default: original)", join(kMaskFills))),
      field<&Request::no_overlay, parse_flag>("no-overlay", "",
                                              "Give what the model drew, as diffusers does, and not the edited photo"),
      field<&Request::outpaint, parse_margins>("outpaint", "N|L,T,R,B",
                                               "Extend the image by so many pixels on every side, or on each"),
      field<&Request::strength, kFraction>(
          "strength", "X",
          formatted(
              "0 to 1: how much to change the image (default: {}, or with a mask 1). At 0 it is only postprocessed",
              kDefaultStrength)),
      Entries<&Request::references, kMaxReferences>{"reference"}.member<&Reference::image, parse_attachment>(
          "reference", "image", "FILE",
          formatted("A picture for FLUX.2 klein to edit or draw from; up to {} times", kMaxReferences)),
      field<&Request::hires_size, parse_size>("hires-size", "WxH", "Enlarge the picture to this in a second pass"),
      field<&Request::hires_scale, number<1, kMaxHiresScale>>("hires-scale", "X", "The same, by a factor"),
      field<&Request::hires_steps, count<kMaxSteps>>("hires-steps", "N", "Its steps (default: as --steps)"),
      field<&Request::hires_strength, kFraction>(
          "hires-strength", "X",
          formatted("0 to 1: the part of those that it runs (default: {})", kDefaultHiresStrength)),
      field<&Request::hires_upscaler, parse_hires_upscaler>(
          "hires-upscaler", "NAME",
          "Enlarge its pixels with Lanczos or a network (default: Latent, which enlarges the latents)"),
  };
}

std::vector<Field> detailer_fields() {
  return {
      field<&Request::detailer, parse_flag>("detailer", "",
                                            "Find each face, and draw it again at the model's own size"),
      field<&Request::detailer_strength, kFraction>(
          "detailer-strength", "X", formatted("0 to 1: how much to change it (default: {})", kDefaultDetailerStrength)),
      field<&Request::detailer_prompt, parse_negative>("detailer-prompt", "TEXT",
                                                       "In place of the prompt, for which [PROMPT] may stand in it"),
      field<&Request::detailer_negative, parse_negative>("detailer-negative", "TEXT",
                                                         "The same for the negative prompt"),
      field<&Request::detailer_steps, count<kMaxSteps>>("detailer-steps", "N", "Its steps (default: as --steps)"),
      field<&Request::detailer_confidence, kFraction>(
          "detailer-confidence", "X",
          formatted("0 to 1: how sure it must be of a face (default: {})", kDefaultDetailerConfidence)),
      field<&Request::detailer_faces, count<kMaxFaces>>(
          "detailer-faces", "N",
          formatted("How many of the largest faces, up to {} (default: {})", kMaxFaces, kDefaultDetailerFaces)),
      field<&Request::detailer_dilation, count<kMaxMaskBlur, -kMaxMaskBlur>>(
          "detailer-dilation", "N",
          formatted("Pixels by which a face's box grows (default: {})", kDefaultDetailerDilation)),
      field<&Request::detailer_blur, count<kMaxMaskBlur, 0>>(
          "detailer-blur", "N", formatted("Pixels by which its edge is softened (default: {})", kDefaultMaskBlur)),
      field<&Request::detailer_padding, count<kMaxSide, 0>>(
          "detailer-padding", "N",
          formatted("Pixels around it that the model sees (default: {})", kDefaultMaskPadding)),
  };
}

std::vector<Field> upscaling_fields() {
  return {
      field<&Request::upscale, number<1, kMaxUpscale>>(
          "upscale", "X", formatted("Enlarge the finished picture by up to {}, to at most 8192x8192", kMaxUpscale)),
      field<&Request::upscaler, parse_upscaler>("upscaler", "NAME",
                                                "An ESRGAN or compact Real-ESRGAN network, or Lanczos (default)"),
      field<&Request::redraw, kFraction>("redraw", "X", "0 to 1: then draw it again in tiles, at this strength"),
      field<&Request::tile_size, count<kMaxSide, kMinSide>>("tile-size", "N",
                                                            "Their greatest side (default: the model's own size)"),
      field<&Request::tile_overlap, count<kMaxSide / 2, 0>>(
          "tile-overlap", "N", "Pixels that neighbours share (default: an eighth of that)"),
  };
}

size_t scale_colon(std::string_view text) {
  const size_t colon = text.rfind(':');
  return colon != text.npos && as_number(text.substr(colon + 1)) ? colon : text.npos;
}

size_t word_colon(std::string_view text) {
  const size_t last = text.find_last_of(":/.");
  return last != text.npos && text[last] == ':' ? last : text.npos;
}

/// NAME or NAME:SUFFIX. A name that had a suffix of its own would lose it when the request is written and read again.
std::pair<std::string_view, std::optional<std::string_view>> split_suffix(std::string_view text,
                                                                          size_t (*find_colon)(std::string_view),
                                                                          std::string_view what) {
  const size_t colon = find_colon(text);
  if (colon == text.npos) return {text, std::nullopt};
  const std::string_view name = text.substr(0, colon);
  if (find_colon(name) != text.npos) throw InputError("expected a name and at most one {}", what);
  return {name, text.substr(colon + 1)};
}

std::vector<Field> weight_fields() {
  using Loras = Entries<&Request::loras, kMaxLoras>;
  using Embeddings = Entries<&Request::embeddings, kMaxEmbeddings>;
  const Loras loras{"lora"};
  const Embeddings embeddings{"embedding"};
  const auto set_lora = [](Request& request, std::string_view text, size_t index) {
    const auto [name, scale] = split_suffix(text, scale_colon, "scale");
    if (scale) Loras::at(request, index).scale = kScale(*scale);
    Loras::at(request, index).name = parse_name(name);
  };
  const auto set_embedding = [](Request& request, std::string_view text, size_t index) {
    const auto [name, word] = split_suffix(text, word_colon, "word");
    if (word) Embeddings::at(request, index).word = parse_name(*word);
    Embeddings::at(request, index).name = parse_name(name);
  };
  return {
      assigned_by(loras.member<&LoraUse::name, parse_name>("lora", "name", "NAME[:SCALE]",
                                                           formatted("A LoRA to merge in; up to {} times", kMaxLoras)),
                  set_lora),
      loras.member<&LoraUse::scale, kScale>("lora-scale", "scale", "X"),
      loras.member<&LoraUse::text_scale, kScale>("lora-text-scale", "text-scale", "X"),
      assigned_by(embeddings.member<&EmbeddingUse::name, parse_name>(
                      "embedding", "name", "NAME[:WORD]",
                      "A textual inversion, for which WORD or else its own name stands in the prompts"),
                  set_embedding),
      embeddings.member<&EmbeddingUse::word, parse_name>("embedding-word", "word", "WORD"),
  };
}

std::vector<Field> guide_fields() {
  const Entries<&Request::controls, kMaxControls> controls{"controlnet"};
  const Entries<&Request::image_prompts, kMaxImagePrompts> prompts{"ip-adapter"};
  return {
      controls.member<&Control::name, parse_name>(
          "controlnet", "name", "NAME", formatted("A ControlNet; up to {}, each with the options below", kMaxControls)),
      controls.member<&Control::image, parse_attachment>("control-image", "image", "FILE",
                                                         "What it follows (default: --image)"),
      controls.member<&Control::scale, kScale>("control-scale", "scale", "X", "How strongly (default: 1)"),
      controls.member<&Control::start, kFraction>("control-start", "start", "X",
                                                  "0 to 1: from which part of the steps (default: 0)"),
      controls.member<&Control::end, kFraction>("control-end", "end", "X", "0 to 1: up to which (default: 1)"),
      controls.member<&Control::canny, parse_preprocessor>("control-preprocess", "preprocess", "NAME",
                                                           "none (default), canny, or with thresholds canny:100,200"),
      controls.member<&Control::resolution, count<kMaxSide, kMinSide>>(
          "control-resolution", "resolution", "N", "The shorter side at which it finds edges (default: the picture's)"),
      controls.member<&Control::type, choice<ControlType, kControlTypes>>(
          "control-type", "type", "NAME", formatted("For ControlNet Union, one of {}", join(kControlTypes))),
      prompts.member<&ImagePrompt::name, parse_name>(
          "ip-adapter", "name", "NAME",
          formatted("An IP-Adapter; up to {}, each with the options below", kMaxImagePrompts)),
      prompts.member<&ImagePrompt::image, parse_attachment>("ip-image", "image", "FILE", "The picture that it shows"),
      prompts.member<&ImagePrompt::scale, kScale>("ip-scale", "scale", "X", "How strongly (default: 1)"),
      prompts.member<&ImagePrompt::encoder, parse_name>(
          "ip-encoder", "encoder", "NAME", "Its CLIP image encoder (default: one that fits, beside it or listed)"),
  };
}

std::vector<Field> face_fields() {
  return {
      field<&Request::instantid, parse_name>("instantid", "FOLDER", "InstantID's files"),
      field<&Request::face, parse_attachment>("face", "FILE", "A photo of the face, or its JSON from `tandem face`"),
      field<&Request::pose, parse_attachment>("pose", "FILE", "The same for where the face goes (default: --face)"),
      field<&Request::keypoints, parse_attachment>("keypoints", "FILE", "In its place, a ready image of keypoints"),
      field<&Request::face_scale, kScale>("face-scale", "X",
                                          formatted("Of InstantID's IP-Adapter (default: {})", kDefaultFaceScale)),
      field<&Request::pose_scale, kScale>("pose-scale", "X",
                                          formatted("Of InstantID's ControlNet (default: {})", kDefaultFaceScale)),
  };
}

std::vector<Field> make_fields() {
  std::vector<Field> all;
  const auto add = [&](std::string_view group, std::vector<Field> fields) {
    for (Field& field : fields) all.emplace_back(std::move(field)).group = group;
  };
  add("Request", basic_fields());
  add("Variations", variation_fields());
  add("Model", model_fields());
  add("Editing", editing_fields());
  add("Faces", detailer_fields());
  add("Upscaling", upscaling_fields());
  add("Adapters", weight_fields());
  add("Adapters", guide_fields());
  add("InstantID", face_fields());
  return all;
}

/// A value as a message shows it: bare where that is unambiguous.
std::string echo(std::string_view text) {
  const std::string quoted = quote(text);
  const bool bare = !text.empty() && quoted.size() == text.size() + 2 && text.find(' ') == std::string_view::npos;
  return bare ? std::string(text) : quoted;
}

void assign_or_explain(const Field& field, Request& request, std::string_view text, size_t index,
                       std::string_view dashes) {
  try {
    field.assign(request, text, index);
  } catch (const InputError& reason) {
    const bool printable = field.kind != Kind::Prose && is_utf8(text);
    throw InputError("{}{}{}: {}", dashes, field.name, printable ? " " + echo(text) : "", reason.what());
  }
}

}  // namespace

void Field::parse(Request& request, std::string_view text, size_t index) const {
  assign_or_explain(*this, request, text, index, name == "prompt" ? "" : "--");
}

void Field::set(Request& request, std::string_view text, size_t index) const {
  assign_or_explain(*this, request, text, index, "");
}

std::span<const Field> request_fields() {
  static const std::vector<Field> fields = make_fields();
  return fields;
}

const Field* find_field(std::string_view name) {
  const auto found = std::ranges::find(request_fields(), name, &Field::name);
  return found == request_fields().end() ? nullptr : &*found;
}

std::vector<std::pair<const Field*, Attachment*>> attachments_of(Request& request) {
  std::vector<std::pair<const Field*, Attachment*>> found;
  for (const Field& field : request_fields()) {
    for (size_t i = 0; field.kind == Kind::File && i < field.count(request); ++i) {
      if (std::optional<Attachment>& file = field.attachment(request, i)) found.emplace_back(&field, &*file);
    }
  }
  return found;
}

}  // namespace tandem
