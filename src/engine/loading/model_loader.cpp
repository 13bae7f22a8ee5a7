#include "engine/loading/model_loader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "hub/repository.h"
#include "models/clip.h"
#include "models/image_projection.h"
#include "request/defaults.h"
#include "request/prompt.h"
#include "request/unsupported_syntax.h"
#include "request/wildcards.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// Up to this many steps, `leading` begins so far below the highest sigma that a distilled model fails.
constexpr int kFewSteps = 12;
constexpr int64_t kSdxlLatentChannels = 4;

/// The width of what an encoder gives this adapter.
int64_t output_width(const Component& encoder, const ImageProjectionConfig& projection) {
  const ClipConfig c = ClipVisionConfig::read(encoder.config()).transformer;
  return projection.resamples() ? c.width : c.projection_width;
}

/// Among a request's files, for an encoder that it does not name.
std::string encoder_name(const ImagePrompt& prompt) { return "for " + prompt.name; }

bool is_on_the_hub(const std::string& path) {
  std::error_code absent;
  return is_hub_name(path) && !fs::exists(path, absent);
}

std::string with_prediction(const std::string& scheduler, PredictionType type) {
  nlohmann::json config = parse_json(scheduler, "the scheduler's config");
  config["prediction_type"] = type == PredictionType::Epsilon ? "epsilon" : "v_prediction";
  config["rescale_betas_zero_snr"] = type == PredictionType::VZeroSnr;
  if (type == PredictionType::VZeroSnr) config["timestep_spacing"] = "trailing";
  return config.dump();
}

}  // namespace

ModelLoader::ModelLoader(const EngineOptions& options) : options_(options.checkpoint), resolver_(options) {
  options_.models_dirs.assign(options.models_dirs.begin(), options.models_dirs.end());
}

void ModelLoader::refresh(const ResolvedFiles& files) {
  resolver_.refresh(files);
  defaults_.clear();
  wildcards_.clear();
}

Aliases ModelLoader::resolve_files(Request& request, Warnings& warnings) {
  expand_wildcards(request);
  Aliases files = resolver_.named_files(request);
  if (!request.needs_model()) return files;
  request = with_defaults(request);
  if (!traits(request.model).is_sdxl()) {
    add_found_parts(request, files);
    return files;
  }
  const Embeddings used = embeddings(request, warnings);
  for (size_t i = 0; i < used.size(); ++i) {
    if (i < request.embeddings.size()) request.embeddings[i].word = used[i]->word;
    if (i >= request.embeddings.size()) files[{ModelKind::Embedding, used[i]->word}] = used[i]->source;
  }
  for (const ImagePrompt& prompt : request.image_prompts) {
    if (prompt.encoder.empty()) files[{ModelKind::ImageEncoder, encoder_name(prompt)}] = image_encoder(prompt).path;
  }
  return files;
}

void ModelLoader::add_found_parts(const Request& request, Aliases& files) {
  // A model on the hub has all its parts.
  if (is_on_the_hub(resolver_.model_path_of(request.model).path)) return;
  const std::vector<ResolvedPath> named = files_of_checkpoint(request);
  const std::shared_ptr<const Checkpoint> model = checkpoint(request);
  for (const auto& [component, path] : model->outside_parts()) {
    // NAME.vae.safetensors is one of the model's own files.
    if (std::ranges::count(named, path.string(), &ResolvedPath::path) > 0 || path == vae_beside(model->folder()))
      continue;
    files[{component == "vae" ? ModelKind::Vae : ModelKind::TextEncoder, path.filename()}] = path;
  }
}

ModelTraits ModelLoader::traits(const std::string& model) {
  return model_traits(resolver_.model_path_of(model).path, options_.variant);
}

bool ModelLoader::fits(ModelKind kind, const std::string& name, const ModelTraits& model) {
  if (kind == ModelKind::TextEncoder && model.is_sdxl()) return false;
  CheckpointOptions options = options_;
  options.model = resolver_.find(kind, name).path;
  if (is_on_the_hub(options.model) || (!model.is_sdxl() && model.parts.empty())) return true;
  const auto is_needed = [&](const NeededPart& part) {
    return model.is_sdxl() ? part.width == kSdxlLatentChannels : std::ranges::count(model.parts, part) > 0;
  };
  try {
    if (kind == ModelKind::Vae) return is_needed(describe_part(std::nullopt, open_vae(options)));
    return std::ranges::all_of(open_text_encoders(options),
                               [&](const auto& each) { return is_needed(describe_part(each.first, each.second)); });
  } catch (const InputError&) {
    return true;
  }
}

std::vector<ResolvedPath> ModelLoader::files_of_checkpoint(const Request& request) {
  const bool names_vae = !request.vae.empty() && request.vae != kNoVae;
  std::vector files = {resolver_.model_path_of(request.model),
                       names_vae ? resolver_.find(ModelKind::Vae, request.vae) : ResolvedPath()};
  for (const TextEncoderUse& each : request.text_encoders)
    files.push_back(resolver_.find(ModelKind::TextEncoder, each.name));
  if (!resolver_.has_given_files() || traits(request.model).is_sdxl()) return files;
  // The server has found the parts that the request does not name, and others that lie here have no say.
  for (const CatalogEntry& entry : resolver_.listed(ModelKind::Vae))
    files[1] = resolver_.find(ModelKind::Vae, entry.name);
  for (const CatalogEntry& entry : resolver_.listed(ModelKind::TextEncoder)) {
    const ResolvedPath& file = resolver_.find(ModelKind::TextEncoder, entry.name);
    if (std::find(files.begin() + 2, files.end(), file) == files.end()) files.push_back(file);
  }
  return files;
}

std::shared_ptr<const Checkpoint> ModelLoader::checkpoint(const Request& request) {
  const std::vector<ResolvedPath> files = files_of_checkpoint(request);
  FoundParts& found = found_parts_.get(files, [&] { return FoundParts{++generations_}; });
  const auto has_changed = [&](const ResolvedPath& file) { return resolver_.resolve_path(file.path) != file; };
  if (std::ranges::any_of(found.files, has_changed)) found = {++generations_};
  return checkpoints_.get(found.generation, [&] {
    CheckpointOptions options = options_;
    options.model = files[0].path;
    options.vae = files[1].path;
    for (const ResolvedPath& file : std::span(files).subspan(2)) options.text_encoders.emplace_back(file.path);
    auto opened = std::make_shared<const Checkpoint>(Checkpoint::open(options));
    found.files.clear();
    for (const auto& [component, path] : opened->outside_parts()) found.files.push_back(resolver_.resolve_path(path));
    return opened;
  });
}

const Request& ModelLoader::model_defaults(const Request& request) {
  constexpr int64_t kMaxFile = kMiB;
  const std::string& path = resolver_.model_path_of(request.model).path;
  if (const auto known = defaults_.find(path); known != defaults_.end()) return known->second;
  if (is_on_the_hub(path)) return defaults_[path] = parse_defaults(defaults_for_name(path), path);
  const auto written_in = [](const fs::path& file) {
    std::error_code absent;
    return fs::exists(file, absent) ? parse_defaults(read_text(file, kMaxFile), file) : Request();
  };
  // A transformer declares none, and could not be opened without its other parts.
  if (!traits(request.model).is_sdxl()) return defaults_[path] = written_in(defaults_file_of(path));
  const std::shared_ptr<const Checkpoint> model = checkpoint({.model = request.model});
  return defaults_[path] =
             fill_defaults(written_in(model->defaults_file()), parse_defaults(model->declared_defaults(), path));
}

Request ModelLoader::with_defaults(Request request) {
  if (resolver_.has_given_files()) return request;
  request = fill_defaults(request, model_defaults(request));
  const std::string& path = resolver_.model_path_of(request.model).path;
  if (is_on_the_hub(path) ? path != kDefaultModel : !traits(request.model).is_sdxl()) return request;
  // The family checks it too, but only after any download.
  check_prompt_syntax(request);
  // A single file names no schedule, so `leading` is only a guess.
  const bool has_few_steps = request.steps.value_or(kDefaultSteps) <= kFewSteps;
  if (has_few_steps && !request.schedule && !request.as_diffusers && !request.follows_a1111() && !is_on_the_hub(path) &&
      checkpoint(request)->is_single_file()) {
    request.schedule = Schedule::Trailing;
  }
  return request;
}

bool ModelLoader::expand_wildcards(Request& request) {
  constexpr int64_t kMaxFile = 16 * kMiB;
  return tandem::expand_wildcards(request, [&](const std::string& name) -> std::span<const std::string> {
    if (name.find('*') != std::string::npos)
      throw Unsupported("the wildcard {}: Tandem has no patterns of names; name one file", quote(name));
    const ResolvedPath& file = resolver_.find(ModelKind::Wildcard, name);
    if (!wildcards_.contains(file))
      wildcards_.emplace(file, parse_wildcard_file(read_text(file.path, kMaxFile), file.path));
    return wildcards_.at(file);
  });
}

ModelParts::Shared ModelLoader::upscaler(const std::string& name) {
  return component(ModelKind::Upscaler, resolver_.find(ModelKind::Upscaler, name));
}

std::shared_ptr<const FaceDetector> ModelLoader::face_detector() {
  if (!face_detector_) face_detector_ = std::make_shared<const FaceDetector>(find_yunet(options_));
  return face_detector_;
}

ModelParts::Shared ModelLoader::component(ModelKind kind, const ResolvedPath& file) {
  return components_.get({kind, file}, [&] {
    CheckpointOptions options = options_;
    options.model = file.path;
    return std::make_shared<const Component>(kind == ModelKind::Vae            ? open_vae(options)
                                             : kind == ModelKind::ControlNet   ? open_controlnet(options)
                                             : kind == ModelKind::Upscaler     ? open_upscaler(file.path)
                                             : kind == ModelKind::ImageEncoder ? open_image_encoder(options)
                                                                               : open_ip_adapter(file.path));
  });
}

ResolvedPath ModelLoader::image_encoder(const ImagePrompt& prompt) {
  const ResolvedPath& adapter = resolver_.find(ModelKind::IpAdapter, prompt.name);
  const auto projection = ImageProjectionConfig::read(component(ModelKind::IpAdapter, adapter)->config());
  const auto width = [&](const ResolvedPath& file) {
    return output_width(*component(ModelKind::ImageEncoder, file), projection);
  };
  if (!prompt.encoder.empty()) {
    const ResolvedPath& named = resolver_.find(ModelKind::ImageEncoder, prompt.encoder);
    if (width(named) == projection.embedding_width) return named;
    throw InputError("ip-encoder {}: it gives {} numbers, and {} takes {}", quote(prompt.encoder), width(named),
                     quote(prompt.name), projection.embedding_width);
  }
  if (resolver_.has_given_files()) return resolver_.find(ModelKind::ImageEncoder, encoder_name(prompt));
  std::vector<std::string> candidates = encoders_beside(adapter.path);
  for (const CatalogEntry& entry : resolver_.listed(ModelKind::ImageEncoder)) candidates.push_back(entry.path);
  std::string faults;
  for (const std::string& path : candidates) {
    try {
      if (ResolvedPath file = resolver_.resolve_path(path); width(file) == projection.embedding_width) return file;
    } catch (const InputError& error) {
      faults = formatted(" (one could not be read: {})", error.what());
    }
  }
  throw InputError(
      "ip-adapter {}: found no image encoder that gives {} numbers{}; name one with --ip-encoder. The hub's "
      "h94/IP-Adapter has ViT-H in models/image_encoder and ViT-bigG in sdxl_models/image_encoder",
      quote(prompt.name), projection.embedding_width, faults);
}

ModelParts ModelLoader::parts(const Request& request) {
  // Adapters first: a slip in a name should not wait for the model's download.
  ModelParts parts{.scheduler_config = request.scheduler_config};
  for (const Control& control : request.controls) {
    parts.controls.push_back(component(ModelKind::ControlNet, resolver_.find(ModelKind::ControlNet, control.name)));
  }
  for (const ImagePrompt& prompt : request.image_prompts) {
    const ModelParts::Shared adapter =
        component(ModelKind::IpAdapter, resolver_.find(ModelKind::IpAdapter, prompt.name));
    const ModelParts::Shared encoder = component(ModelKind::ImageEncoder, image_encoder(prompt));
    const size_t index = std::ranges::find(parts.image_encoders, encoder) - parts.image_encoders.begin();
    if (index == parts.image_encoders.size()) parts.image_encoders.push_back(encoder);
    parts.image_prompts.emplace_back(adapter, index);
  }
  if (!request.instantid.empty()) {
    const InstantIdFiles files = request.instantid_controlnet.empty()
                                     ? resolver_.instantid(request.instantid, /*needs_detection=*/false)
                                     : InstantIdFiles{request.instantid_controlnet, request.instantid};
    parts.controls.push_back(component(ModelKind::ControlNet, resolver_.resolve_path(files.controlnet)));
    parts.image_prompts.emplace_back(component(ModelKind::IpAdapter, resolver_.resolve_path(files.ip_adapter)),
                                     std::nullopt);
  }
  if (!request.refiner.empty()) parts.refiner = checkpoint({.model = request.refiner});
  parts.checkpoint = checkpoint(request);
  if (parts.checkpoint->architecture() != Architecture::Sdxl) return parts;
  if (!request.vae.empty() && request.vae != kNoVae)
    parts.vae = component(ModelKind::Vae, resolver_.find(ModelKind::Vae, request.vae));
  if (request.vae.empty() && parts.checkpoint->is_single_file()) {
    if (const auto vae = vae_beside(parts.checkpoint->folder()))
      parts.vae = component(ModelKind::Vae, resolver_.resolve_path(*vae));
  }
  if (request.prediction) {
    if (parts.scheduler_config.empty()) parts.scheduler_config = parts.checkpoint->config_text("scheduler");
    parts.scheduler_config = with_prediction(parts.scheduler_config, *request.prediction);
  }
  return parts;
}

std::shared_ptr<const Lora> ModelLoader::lora(const std::string& name,
                                              const std::shared_ptr<const Checkpoint>& checkpoint) {
  const ResolvedPath& file = resolver_.find(ModelKind::Lora, name);
  if (!checkpoint->has_weights()) return nullptr;
  return loras_.get({file, checkpoint}, [&] { return std::make_shared<const Lora>(file.path, checkpoint->tensors()); });
}

std::shared_ptr<const Embedding> ModelLoader::embedding(const ResolvedPath& file, const std::string& word) {
  return embeddings_.get({file, word}, [&] {
    TextEmbedding read = read_embedding(file.path);
    return std::make_shared<const Embedding>(Embedding{word, file.path, read.vectors, std::move(read.values)});
  });
}

Embeddings ModelLoader::embeddings(const Request& request, Warnings& warnings) {
  const std::string prompts = join(
      std::array{request.prompt, request.negative.value_or(""), request.detailer_prompt, request.detailer_negative},
      "\n");
  Embeddings all;
  for (const EmbeddingUse& use : request.embeddings) {
    const ResolvedPath& file = resolver_.find(ModelKind::Embedding, use.name);
    all.push_back(embedding(file, use.word.empty() ? fs::path(file.path).stem().string() : use.word));
    if (find_word(prompts, all.back()->word) == std::string::npos) {
      warnings.push_back(
          formatted("{} has no effect, as no prompt has the word {}", file.path, quote(all.back()->word)));
    }
  }
  if (request.literal) return all;
  for (const CatalogEntry& entry : resolver_.listed(ModelKind::Embedding)) {
    const std::string word = fs::path(entry.name).filename();
    if (find_word(prompts, word) == std::string::npos) continue;
    // Folders that also serve SD 1.5 are full of its embeddings, and prompts that were written for it name them.
    try {
      all.push_back(embedding(resolver_.resolve_path(entry.path), word));
    } catch (const InputError& error) {
      warnings.push_back(formatted("{} is taken as a plain word: {}", quote(word), error.what()));
    }
  }
  return all;
}

}  // namespace tandem
