#include "engine/shelf.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "formats/hub.h"
#include "request/defaults.h"
#include "request/prompt.h"
#include "weights/model_files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

/// In the order of ModelKind.
constexpr std::array kKinds = {"model",      "VAE",        "LoRA",          "embedding",
                               "ControlNet", "IP-Adapter", "image encoder", "InstantID folder"};
/// From an IP-Adapter's folder, as its authors lay theirs out.
constexpr std::array kEncoderFolders = {"image_encoder", "../image_encoder", "../models/image_encoder",
                                        "../sdxl_models/image_encoder"};

bool may_be_on_the_hub(ModelKind kind) {
  return kind == ModelKind::Checkpoint || kind == ModelKind::Vae || kind == ModelKind::ControlNet ||
         kind == ModelKind::ImageEncoder;
}

/// The width of what an encoder gives this adapter.
int64_t output_width(const Network& encoder, const ImageProjectionConfig& projection) {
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

}  // namespace

std::string_view name_of(ModelKind kind) { return kKinds.at(static_cast<size_t>(kind)); }

Shelf::Shelf(const EngineOptions& options)
    : options_(options.checkpoint), aliases_(options.aliases), catalog_(options.catalog()) {}

void Shelf::refresh(const GivenFiles& files) {
  found_ = {.is_given = files.has_value()};
  for (const auto& [key, path] : files.value_or(Aliases())) {
    found_.places[key] = place_of(path);
    found_.lists[key.first].push_back({key.second, path});
  }
}

Shelf::Place Shelf::place_of(std::string path) const {
  std::string marks;
  for (const auto& [name, file] : model_files(path, options_.variant)) {
    std::error_code absent;
    marks += formatted("{} {} {}\n", name, fs::last_write_time(file, absent).time_since_epoch().count(),
                       fs::file_size(file, absent));
  }
  return {std::move(path), std::hash<std::string>()(marks)};
}

const Shelf::Place& Shelf::find(ModelKind kind, const std::string& name) {
  const auto known = found_.places.find({kind, name});
  if (known != found_.places.end()) return known->second;
  return found_.places[{kind, name}] = place_of(look_up(kind, name));
}

std::string Shelf::look_up(ModelKind kind, std::string name) const {
  const bool is_alias = aliases_ && aliases_->contains({kind, name});
  const bool may_be_a_path = is_alias || !aliases_;
  if (is_alias) name = aliases_->at({kind, name});
  if (may_be_a_path && kind == ModelKind::Checkpoint && name == kMiniature) return name;
  std::error_code absent;
  const bool exists = may_be_a_path && fs::exists(name, absent);
  // A folder with a model's bare name is more likely to hold its pictures than to be it. "./name" says otherwise.
  if (exists && (name.find('/') != std::string::npos || !fs::is_directory(name, absent))) return name;
  if (const auto path = catalog_.find(kind, name)) return *path;
  if (exists) return name;
  // Whoever opens it has more to say of a path that is wrong.
  const bool scanned = !catalog_.folders().empty();
  if (may_be_a_path && may_be_on_the_hub(kind) && (!scanned || is_hub_name(name))) return name;
  std::vector<std::string> names;
  for (const CatalogEntry& entry : catalog_.list(kind)) names.push_back(entry.name);
  throw UnknownName("there is no {} {}{}{}", name_of(kind), quote(name),
                    !may_be_a_path ? " among those listed"
                    : scanned      ? ", as a path or under --models-dir"
                                   : "; give its path, or a --models-dir that holds it",
                    suggestion(name, names));
}

void Shelf::check_names(const Request& request) { named_files(request); }

Aliases Shelf::named_files(const Request& request) {
  Aliases files;
  const auto check_name = [&](ModelKind kind, const std::string& name) {
    if (!name.empty()) files[{kind, name}] = find(kind, name).path;
  };
  check_name(ModelKind::Checkpoint, request.model);
  check_name(ModelKind::Checkpoint, request.refiner);
  check_name(ModelKind::Vae, request.vae);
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

Aliases Shelf::settle(Request& request) {
  Aliases files = named_files(request);
  // A model on the hub has no defaults.
  if (std::error_code absent; fs::exists(find(ModelKind::Checkpoint, request.model).path, absent))
    request = with_defaults(request, *checkpoint(request.model));
  const Embeddings used = embeddings(request);
  for (size_t i = 0; i < used.size(); ++i) {
    if (i < request.embeddings.size()) request.embeddings[i].word = used[i]->word;
    if (i >= request.embeddings.size()) files[{ModelKind::Embedding, used[i]->word}] = used[i]->source;
  }
  for (const ImagePrompt& prompt : request.image_prompts) {
    if (prompt.encoder.empty()) files[{ModelKind::ImageEncoder, encoder_name(prompt)}] = image_encoder(prompt).path;
  }
  return files;
}

std::vector<std::string> Shelf::stock(ModelKind kind) {
  std::vector<std::string> paths;
  for (const auto& [key, path] : aliases_.value_or(Aliases())) {
    if (key.first == kind) paths.push_back(find(kind, key.second).path);
  }
  for (const CatalogEntry& entry : listed(kind)) paths.push_back(entry.path);
  if (kind != ModelKind::ImageEncoder) return paths;
  for (const CatalogEntry& adapter : listed(ModelKind::IpAdapter))
    std::ranges::copy(encoders_beside(adapter.path), std::back_inserter(paths));
  return paths;
}

const std::vector<CatalogEntry>& Shelf::listed(ModelKind kind) {
  if (!found_.is_given && !found_.lists.contains(kind)) found_.lists[kind] = catalog_.list(kind);
  return found_.lists[kind];
}

std::shared_ptr<const Checkpoint> Shelf::checkpoint(const std::string& name) {
  std::string wanted = name.empty() ? options_.model : name;
  if (wanted.empty()) wanted = default_model(listed(ModelKind::Checkpoint));
  const Place& place = find(ModelKind::Checkpoint, wanted);
  return checkpoints_.get(place, [&] {
    CheckpointOptions options = options_;
    options.model = place.path;
    return std::make_shared<const Checkpoint>(Checkpoint::open(options));
  });
}

Request Shelf::with_defaults(Request request, const Checkpoint& checkpoint) {
  constexpr int64_t kLargestFile = kMiB;
  if (found_.is_given) return request;
  const fs::path& file = checkpoint.defaults_file();
  if (!found_.defaults.contains(file)) {
    std::error_code absent;
    found_.defaults[file] = fs::exists(file, absent) ? parse_defaults(read_text(file, kLargestFile), file) : Request();
  }
  return fill_defaults(std::move(request), found_.defaults[file]);
}

ModelParts::Shared Shelf::network(ModelKind kind, const Place& place) {
  return networks_.get({kind, place}, [&] {
    CheckpointOptions options = options_;
    options.model = place.path;
    return std::make_shared<const Network>(kind == ModelKind::Vae            ? open_vae(options)
                                           : kind == ModelKind::ControlNet   ? open_controlnet(options)
                                           : kind == ModelKind::ImageEncoder ? open_image_encoder(options)
                                                                             : open_ip_adapter(place.path));
  });
}

Shelf::Place Shelf::image_encoder(const ImagePrompt& prompt) {
  const Place& adapter = find(ModelKind::IpAdapter, prompt.name);
  const auto projection = ImageProjectionConfig::read(network(ModelKind::IpAdapter, adapter)->config());
  const auto width = [&](const Place& place) {
    return output_width(*network(ModelKind::ImageEncoder, place), projection);
  };
  if (!prompt.encoder.empty()) {
    const Place& named = find(ModelKind::ImageEncoder, prompt.encoder);
    if (width(named) == projection.embedding_width) return named;
    throw InputError("ip-encoder {}: it gives {} numbers, and {} takes {}", quote(prompt.encoder), width(named),
                     quote(prompt.name), projection.embedding_width);
  }
  if (found_.is_given) return find(ModelKind::ImageEncoder, encoder_name(prompt));
  std::vector<std::string> candidates = encoders_beside(adapter.path);
  for (const CatalogEntry& entry : listed(ModelKind::ImageEncoder)) candidates.push_back(entry.path);
  std::string faults;
  for (const std::string& path : candidates) {
    try {
      if (Place place = place_of(path); width(place) == projection.embedding_width) return place;
    } catch (const InputError& error) {
      faults = formatted(" (one could not be read: {})", error.what());
    }
  }
  throw InputError(
      "ip-adapter {}: found no image encoder that gives {} numbers{}; name one with --ip-encoder. The hub's "
      "h94/IP-Adapter has ViT-H in models/image_encoder and ViT-bigG in sdxl_models/image_encoder",
      quote(prompt.name), projection.embedding_width, faults);
}

ModelParts Shelf::parts(const Request& request) {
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
    parts.controls.push_back(network(ModelKind::ControlNet, place_of(files.controlnet)));
    parts.image_prompts.emplace_back(network(ModelKind::IpAdapter, place_of(files.ip_adapter)), std::nullopt);
  }
  if (!request.vae.empty()) parts.vae = network(ModelKind::Vae, find(ModelKind::Vae, request.vae));
  if (!request.refiner.empty()) parts.refiner = checkpoint(request.refiner);
  parts.checkpoint = checkpoint(request.model);
  return parts;
}

std::shared_ptr<const Lora> Shelf::lora(const std::string& name, const std::shared_ptr<const Checkpoint>& checkpoint) {
  const Place& place = find(ModelKind::Lora, name);
  if (!checkpoint->tensors().contains("unet.conv_in.weight")) return nullptr;
  return loras_.get({place, checkpoint},
                    [&] { return std::make_shared<const Lora>(place.path, checkpoint->tensors()); });
}

std::shared_ptr<const Embedding> Shelf::embedding(const Place& place, const std::string& word) {
  return embeddings_.get({place, word}, [&] {
    TextEmbedding read = read_embedding(place.path);
    return std::make_shared<const Embedding>(Embedding{word, place.path, read.vectors, std::move(read.values)});
  });
}

Embeddings Shelf::embeddings(const Request& request) {
  const std::string prompts = request.prompt + "\n" + request.negative.value_or("");
  Embeddings all;
  for (const EmbeddingUse& use : request.embeddings) {
    const Place& place = find(ModelKind::Embedding, use.name);
    all.push_back(embedding(place, use.word.empty() ? fs::path(place.path).stem().string() : use.word));
    if (find_word(prompts, all.back()->word) == std::string::npos && found_.passed_over.insert(place.path).second) {
      log::warn("{} has no effect, as no prompt has the word {}", place.path, quote(all.back()->word));
    }
  }
  if (request.literal) return all;
  for (const CatalogEntry& entry : listed(ModelKind::Embedding)) {
    const std::string word = fs::path(entry.name).filename();
    if (find_word(prompts, word) == std::string::npos || found_.passed_over.contains(entry.path)) continue;
    // Folders that also serve SD 1.5 are full of its embeddings, and prompts that were written for it name them.
    try {
      all.push_back(embedding(place_of(entry.path), word));
    } catch (const InputError& error) {
      log::warn("{} is taken as a plain word: {}", quote(word), error.what());
      found_.passed_over.insert(entry.path);
    }
  }
  return all;
}

const InstantIdFiles& Shelf::instantid(const std::string& name, bool needs_detection) {
  const std::pair key(name, needs_detection);
  if (!found_.instantid.contains(key)) {
    // For a folder that is missing, `find_instantid` says where to get the files.
    const bool is_a_path = !aliases_ && !catalog_.find(ModelKind::InstantId, name);
    found_.instantid[key] =
        find_instantid(is_a_path ? name : find(ModelKind::InstantId, name).path, catalog_, needs_detection);
  }
  return found_.instantid[key];
}

}  // namespace tandem
