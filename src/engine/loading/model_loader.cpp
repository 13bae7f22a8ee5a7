#include "engine/loading/model_loader.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "engine/loading/model_list.h"
#include "hub/repository.h"
#include "models/image_projection.h"
#include "models/clip.h"
#include "request/defaults.h"
#include "request/prompt.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// In the order of ModelKind.
constexpr std::array kKinds = {"model",      "VAE",        "LoRA",          "embedding",
                               "ControlNet", "IP-Adapter", "image encoder", "InstantID folder"};
/// From an IP-Adapter's folder, as its authors lay theirs out.
constexpr std::array kEncoderFolders = {"image_encoder", "../image_encoder", "../models/image_encoder",
                                        "../sdxl_models/image_encoder"};

/// Up to this many steps, `leading` begins so far below the highest sigma that a distilled model fails.
constexpr int kFewSteps = 12;

bool may_be_on_the_hub(ModelKind kind) {
  return kind == ModelKind::Checkpoint || kind == ModelKind::Vae || kind == ModelKind::ControlNet ||
         kind == ModelKind::ImageEncoder;
}

/// The width of what an encoder gives this adapter.
int64_t output_width(const Component& encoder, const ImageProjectionConfig& projection) {
  const ClipConfig c = ClipVisionConfig::read(encoder.config()).transformer;
  return projection.resamples() ? c.width : c.projection_width;
}

/// Among a request's files, for an encoder that it does not name.
std::string encoder_name(const ImagePrompt& prompt) { return "for " + prompt.name; }

std::vector<std::string> encoders_beside(const fs::path& adapter) {
  std::vector<std::string> paths;
  for (const char* relative : kEncoderFolders) {
    const fs::path path = fs::absolute(adapter.parent_path() / relative);
    if (std::error_code absent; fs::exists(path, absent)) paths.push_back(path);
  }
  return paths;
}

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

std::string_view name_of(ModelKind kind) { return kKinds.at(static_cast<size_t>(kind)); }

ModelLoader::ModelLoader(const EngineOptions& options) : engine_(options), catalog_(options.catalog()) {}

void ModelLoader::refresh(const ResolvedFiles& files) {
  lookups_ = {.is_given = files.has_value()};
  for (const auto& [key, path] : files.value_or(Aliases())) {
    lookups_.places[key] = resolve_path(path);
    lookups_.lists[key.first].push_back({key.second, path});
  }
}

ModelLoader::ResolvedPath ModelLoader::resolve_path(std::string path) const {
  const size_t version = files_version(path, engine_.checkpoint.variant);
  return {std::move(path), version};
}

const ModelLoader::ResolvedPath& ModelLoader::find(ModelKind kind, const std::string& name) {
  const auto known = lookups_.places.find({kind, name});
  if (known != lookups_.places.end()) return known->second;
  return lookups_.places[{kind, name}] = resolve_path(look_up(kind, name));
}

std::string ModelLoader::look_up(ModelKind kind, std::string name) {
  const bool is_alias = engine_.aliases && engine_.aliases->contains({kind, name});
  const bool may_be_a_path = is_alias || !engine_.aliases;
  if (is_alias) name = engine_.aliases->at({kind, name});
  if (may_be_a_path && kind == ModelKind::Checkpoint && name == kMiniature) return name;
  std::error_code absent;
  const bool exists = may_be_a_path && fs::exists(name, absent);
  // A folder with a model's bare name is more likely to hold its pictures than to be it. "./name" says otherwise.
  if (exists && (name.find('/') != std::string::npos || !fs::is_directory(name, absent))) return name;
  if (const auto path = find_entry(listed(kind), name)) return *path;
  if (exists) return name;
  if (const auto path = kind == ModelKind::Lora ? find_lora_by_alias(engine_, name) : std::nullopt) return *path;
  // Whoever opens it has more to say of a path that is wrong.
  const bool scanned = !catalog_.folders().empty();
  if (may_be_a_path && may_be_on_the_hub(kind) && (!scanned || is_hub_name(name))) return name;
  std::vector<std::string> names;
  for (const CatalogEntry& entry : listed(kind)) names.push_back(entry.name);
  throw UnknownName("there is no {} {}{}{}", name_of(kind), quote(name),
                    !may_be_a_path ? " among those listed"
                    : scanned      ? ", as a path or under --models-dir"
                                   : "; give its path, or a --models-dir that holds it",
                    suggestion(name, names));
}

Aliases ModelLoader::named_files(const Request& request) {
  Aliases files;
  const auto check_name = [&](ModelKind kind, const std::string& name) {
    if (!name.empty()) files[{kind, name}] = find(kind, name).path;
  };
  check_name(ModelKind::Checkpoint, request.model);
  check_name(ModelKind::Checkpoint, request.refiner);
  if (request.vae != kNoVae) check_name(ModelKind::Vae, request.vae);
  check_name(ModelKind::InstantId, request.instantid);
  for (const LoraUse& lora : all_loras(request)) check_name(ModelKind::Lora, lora.name);
  for (const EmbeddingUse& embedding : request.embeddings) check_name(ModelKind::Embedding, embedding.name);
  for (const Control& control : request.controls) check_name(ModelKind::ControlNet, control.name);
  for (const ImagePrompt& prompt : request.image_prompts) {
    check_name(ModelKind::IpAdapter, prompt.name);
    check_name(ModelKind::ImageEncoder, prompt.encoder);
  }
  return files;
}

Aliases ModelLoader::resolve_files(Request& request, Warnings& warnings) {
  Aliases files = named_files(request);
  request = with_defaults(request);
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

std::vector<std::string> ModelLoader::list_paths(ModelKind kind) {
  std::vector<std::string> paths;
  for (const auto& [key, path] : engine_.aliases.value_or(Aliases())) {
    if (key.first == kind) paths.push_back(find(kind, key.second).path);
  }
  for (const CatalogEntry& entry : listed(kind)) paths.push_back(entry.path);
  if (kind != ModelKind::ImageEncoder) return paths;
  for (const CatalogEntry& adapter : listed(ModelKind::IpAdapter))
    std::ranges::copy(encoders_beside(adapter.path), std::back_inserter(paths));
  return paths;
}

const std::vector<CatalogEntry>& ModelLoader::listed(ModelKind kind) {
  if (!lookups_.is_given && !lookups_.lists.contains(kind)) lookups_.lists[kind] = catalog_.list(kind);
  return lookups_.lists[kind];
}

const ModelLoader::ResolvedPath& ModelLoader::model_path_of(const std::string& name) {
  if (name.empty() && lookups_.default_model.empty()) lookups_.default_model = default_model(engine_);
  return find(ModelKind::Checkpoint, name.empty() ? lookups_.default_model : name);
}

std::shared_ptr<const Checkpoint> ModelLoader::checkpoint(const std::string& name) {
  const ResolvedPath& place = model_path_of(name);
  return checkpoints_.get(place, [&] {
    CheckpointOptions options = engine_.checkpoint;
    options.model = place.path;
    return std::make_shared<const Checkpoint>(Checkpoint::open(options));
  });
}

const Request& ModelLoader::model_defaults(const std::string& name) {
  constexpr int64_t kMaxFile = kMiB;
  const std::string& path = model_path_of(name).path;
  if (const auto known = lookups_.defaults.find(path); known != lookups_.defaults.end()) return known->second;
  if (is_on_the_hub(path)) return lookups_.defaults[path] = parse_defaults(defaults_for_name(path), path);
  const std::shared_ptr<const Checkpoint> model = checkpoint(name);
  const fs::path& file = model->defaults_file();
  std::error_code absent;
  const Request written = fs::exists(file, absent) ? parse_defaults(read_text(file, kMaxFile), file) : Request();
  return lookups_.defaults[path] = fill_defaults(written, parse_defaults(model->declared_defaults(), path));
}

Request ModelLoader::with_defaults(Request request) {
  if (lookups_.is_given) return request;
  request = fill_defaults(request, model_defaults(request.model));
  // A single file names no schedule, so `leading` is only a guess.
  const bool has_few_steps = request.steps.value_or(kDefaultSteps) <= kFewSteps;
  if (has_few_steps && !request.schedule && !request.as_diffusers && !request.follows_a1111() &&
      !is_on_the_hub(model_path_of(request.model).path) && checkpoint(request.model)->is_single_file()) {
    request.schedule = Schedule::Trailing;
  }
  return request;
}

ModelParts::Shared ModelLoader::network(ModelKind kind, const ResolvedPath& place) {
  return networks_.get({kind, place}, [&] {
    CheckpointOptions options = engine_.checkpoint;
    options.model = place.path;
    return std::make_shared<const Component>(kind == ModelKind::Vae            ? open_vae(options)
                                             : kind == ModelKind::ControlNet   ? open_controlnet(options)
                                             : kind == ModelKind::ImageEncoder ? open_image_encoder(options)
                                                                               : open_ip_adapter(place.path));
  });
}

ModelLoader::ResolvedPath ModelLoader::image_encoder(const ImagePrompt& prompt) {
  const ResolvedPath& adapter = find(ModelKind::IpAdapter, prompt.name);
  const auto projection = ImageProjectionConfig::read(network(ModelKind::IpAdapter, adapter)->config());
  const auto width = [&](const ResolvedPath& place) {
    return output_width(*network(ModelKind::ImageEncoder, place), projection);
  };
  if (!prompt.encoder.empty()) {
    const ResolvedPath& named = find(ModelKind::ImageEncoder, prompt.encoder);
    if (width(named) == projection.embedding_width) return named;
    throw InputError("ip-encoder {}: it gives {} numbers, and {} takes {}", quote(prompt.encoder), width(named),
                     quote(prompt.name), projection.embedding_width);
  }
  if (lookups_.is_given) return find(ModelKind::ImageEncoder, encoder_name(prompt));
  std::vector<std::string> candidates = encoders_beside(adapter.path);
  for (const CatalogEntry& entry : listed(ModelKind::ImageEncoder)) candidates.push_back(entry.path);
  std::string faults;
  for (const std::string& path : candidates) {
    try {
      if (ResolvedPath place = resolve_path(path); width(place) == projection.embedding_width) return place;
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
    parts.controls.push_back(network(ModelKind::ControlNet, find(ModelKind::ControlNet, control.name)));
  }
  for (const ImagePrompt& prompt : request.image_prompts) {
    const ModelParts::Shared adapter = network(ModelKind::IpAdapter, find(ModelKind::IpAdapter, prompt.name));
    const ModelParts::Shared encoder = network(ModelKind::ImageEncoder, image_encoder(prompt));
    const size_t index = std::ranges::find(parts.image_encoders, encoder) - parts.image_encoders.begin();
    if (index == parts.image_encoders.size()) parts.image_encoders.push_back(encoder);
    parts.image_prompts.emplace_back(adapter, index);
  }
  if (!request.instantid.empty()) {
    const InstantIdFiles files = request.instantid_controlnet.empty()
                                     ? instantid(request.instantid, /*needs_detection=*/false)
                                     : InstantIdFiles{request.instantid_controlnet, request.instantid};
    parts.controls.push_back(network(ModelKind::ControlNet, resolve_path(files.controlnet)));
    parts.image_prompts.emplace_back(network(ModelKind::IpAdapter, resolve_path(files.ip_adapter)), std::nullopt);
  }
  if (!request.vae.empty() && request.vae != kNoVae)
    parts.vae = network(ModelKind::Vae, find(ModelKind::Vae, request.vae));
  if (!request.refiner.empty()) parts.refiner = checkpoint(request.refiner);
  parts.checkpoint = checkpoint(request.model);
  if (request.vae.empty() && parts.checkpoint->is_single_file()) {
    if (const auto vae = vae_beside(parts.checkpoint->folder()))
      parts.vae = network(ModelKind::Vae, resolve_path(*vae));
  }
  if (request.prediction) {
    if (parts.scheduler_config.empty()) parts.scheduler_config = parts.checkpoint->config_text("scheduler");
    parts.scheduler_config = with_prediction(parts.scheduler_config, *request.prediction);
  }
  return parts;
}

std::shared_ptr<const Lora> ModelLoader::lora(const std::string& name,
                                              const std::shared_ptr<const Checkpoint>& checkpoint) {
  const ResolvedPath& place = find(ModelKind::Lora, name);
  if (!checkpoint->has_weights()) return nullptr;
  return loras_.get({place, checkpoint},
                    [&] { return std::make_shared<const Lora>(place.path, checkpoint->tensors()); });
}

std::shared_ptr<const Embedding> ModelLoader::embedding(const ResolvedPath& place, const std::string& word) {
  return embeddings_.get({place, word}, [&] {
    TextEmbedding read = read_embedding(place.path);
    return std::make_shared<const Embedding>(Embedding{word, place.path, read.vectors, std::move(read.values)});
  });
}

Embeddings ModelLoader::embeddings(const Request& request, Warnings& warnings) {
  const std::string prompts = request.prompt + "\n" + request.negative.value_or("");
  Embeddings all;
  for (const EmbeddingUse& use : request.embeddings) {
    const ResolvedPath& place = find(ModelKind::Embedding, use.name);
    all.push_back(embedding(place, use.word.empty() ? fs::path(place.path).stem().string() : use.word));
    if (find_word(prompts, all.back()->word) == std::string::npos) {
      warnings.push_back(
          formatted("{} has no effect, as no prompt has the word {}", place.path, quote(all.back()->word)));
    }
  }
  if (request.literal) return all;
  for (const CatalogEntry& entry : listed(ModelKind::Embedding)) {
    const std::string word = fs::path(entry.name).filename();
    if (find_word(prompts, word) == std::string::npos) continue;
    // Folders that also serve SD 1.5 are full of its embeddings, and prompts that were written for it name them.
    try {
      all.push_back(embedding(resolve_path(entry.path), word));
    } catch (const InputError& error) {
      warnings.push_back(formatted("{} is taken as a plain word: {}", quote(word), error.what()));
    }
  }
  return all;
}

const InstantIdFiles& ModelLoader::instantid(const std::string& name, bool needs_detection) {
  const std::pair key(name, needs_detection);
  if (!lookups_.instantid.contains(key)) {
    // For a folder that is missing, `find_instantid` says where to get the files.
    const bool is_a_path = !engine_.aliases && !catalog_.find(ModelKind::InstantId, name);
    lookups_.instantid[key] =
        find_instantid(is_a_path ? name : find(ModelKind::InstantId, name).path, catalog_, needs_detection);
  }
  return lookups_.instantid[key];
}

}  // namespace tandem
