#include "weights/checkpoint/files.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/extensions.h"
#include "base/format.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "hub/repository.h"
#include "weights/catalog/model_files.h"
#include "weights/checkpoint/file_contents.h"
#include "weights/checkpoint/names.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

constexpr std::array kNetworks = {"text_encoder", "text_encoder_2", "vae", "unet", "transformer"};

/// Besides SDXL's, which all begin alike.
constexpr auto kPipelines = std::to_array<std::pair<std::string_view, Architecture>>({
    {"FluxPipeline", Architecture::Flux},
    {"FluxImg2ImgPipeline", Architecture::Flux},
    {"FluxInpaintPipeline", Architecture::Flux},
    {"Flux2KleinPipeline", Architecture::Flux2Klein},
    {"Flux2KleinInpaintPipeline", Architecture::Flux2Klein},
    {"ZImagePipeline", Architecture::ZImage},
    {"ZImageImg2ImgPipeline", Architecture::ZImage},
    {"ZImageInpaintPipeline", Architecture::ZImage},
});

/// What to look for in a folder or a repository.
struct FolderLayout {
  /// What messages call it.
  std::string option;
  std::vector<std::string> folders;
  /// Checks that the model is whole and of the right kind, fetches its small files, and names its networks.
  std::function<std::vector<Part>(const Listing&)> gather;
};

/// Only the folders that matter are listed, since the path might be anything, a home folder included.
Listing list_folder(const fs::path& folder, const FolderLayout& layout) {
  Listing listing{.origin = folder, .folder = folder};
  const auto add = [&](const fs::path& part) {
    std::error_code error;
    for (fs::directory_iterator entry(folder / part, error), end; entry != end; entry.increment(error)) {
      // A link whose target is gone counts as absent.
      if (std::error_code gone; entry->exists(gone)) listing.files.insert(part / entry->path().filename());
    }
    if (error == std::errc::permission_denied) {
      throw InputError("cannot read {}: {}", (folder / part).string(), error.message());
    }
  };
  std::ranges::for_each(layout.folders, add);
  return listing;
}

std::vector<std::string> networks_of(Architecture architecture) {
  if (architecture == Architecture::Sdxl) return {"text_encoder", "text_encoder_2", "vae", "unet"};
  if (architecture == Architecture::Flux) return {"text_encoder", "text_encoder_2", "vae", "transformer"};
  return {"text_encoder", "vae", "transformer"};
}

std::vector<Part> gather_pipeline(const Listing& listing, const std::set<std::string>& replaced) {
  const std::string index = config_file("model_index");
  if (!listing.files.contains(index)) {
    throw InputError("{} has no {}, so it is not a model in diffusers' layout; --model takes the folder with that file",
                     listing.origin.string(), index);
  }
  const Config pipeline(listing.read(index), listing.describe(index));
  const Architecture architecture = architecture_of(pipeline);
  const bool is_sdxl = architecture == Architecture::Sdxl;
  if (is_sdxl && replaced.size() > replaced.count("vae")) refuse_text_encoders(listing.origin);
  if (!is_sdxl && !listing.files.contains(config_file("transformer"))) {
    pipeline.refuse("_class_name",
                    "such a model has a transformer/config.json, which is missing; download or copy it again");
  }
  std::vector<std::string> networks = networks_of(architecture);
  std::erase_if(networks, [&](const std::string& component) { return replaced.contains(component); });
  std::vector<std::string> required = is_sdxl ? std::vector<std::string>{"text_encoder_2", "unet"} : networks;
  required.insert(required.begin(), "scheduler");
  for (const std::string& component : required) {
    if (!listing.files.contains(config_file(component))) {
      throw InputError("{} is missing, and every {} model has one; download or copy it again",
                       listing.describe(config_file(component)), name_of(architecture));
    }
  }
  listing.fetch(config_file("scheduler"));
  std::vector<Part> parts;
  for (const std::string& component : networks) {
    const std::string config = config_file(component);
    if (listing.files.contains(config)) {
      listing.fetch(config);
      parts.push_back({component, component});
    } else if (std::ranges::any_of(listing.files, [&](const fs::path& f) { return f.parent_path() == component; })) {
      throw InputError("{} is missing; download or copy it again", listing.describe(config));
    }
  }
  for (const std::string& file : tokenizer_files(architecture)) {
    if (listing.files.contains(file)) listing.fetch(file);
  }
  return parts;
}

std::vector<Part> gather_network(const Listing& listing, const ComponentLayout& layout) {
  for (const std::string& folder : layout.folders) {
    const std::string config = fs::path(folder) / "config.json";
    if (!listing.files.contains(config)) continue;
    layout.check(Config(listing.read(config), listing.describe(config)));
    return {{layout.component, folder}};
  }
  throw InputError("{} has no config.json; for {}, give the folder that holds one, or the file of weights itself",
                   listing.origin.string(), layout.option);
}

std::optional<std::string> first_missing(const Listing& listing, const WeightFiles& weights) {
  const auto found = std::ranges::find_if(weights.files, [&](const auto& f) { return !listing.files.contains(f); });
  return found != weights.files.end() ? std::optional(*found) : std::nullopt;
}

std::optional<WeightFiles> whole_weights(const Listing& listing, const Part& part, const std::string& variant) {
  auto weights = choose_weights(listing, part, variant);
  return weights && !first_missing(listing, *weights) ? weights : std::nullopt;
}

WeightFiles required_weights(const Listing& listing, const Part& part, const std::string& variant) {
  if (const auto weights = choose_weights(listing, part, variant)) {
    const auto missing = first_missing(listing, *weights);
    if (!missing) return *weights;
    throw InputError("{} is missing, and is a shard of the {}; download or copy it again", listing.describe(*missing),
                     part.component);
  }
  throw InputError("{} is missing, and the {} has no other weights; download or copy it again",
                   listing.describe(plain_weight_file(part)), part.component);
}

CheckpointFiles find_in_folder(const fs::path& folder, const CheckpointOptions& options, const FolderLayout& layout) {
  const Listing listing = list_folder(folder, layout);
  CheckpointFiles found{.folder = folder, .parts = layout.gather(listing)};
  for (const Part& part : found.parts) {
    if (options.need_weights) {
      found.weights[part.component] = required_weights(listing, part, options.variant);
    } else if (const auto weights = whole_weights(listing, part, options.variant)) {
      found.weights[part.component] = *weights;
    }
  }
  return found;
}

std::optional<WeightFiles> local_weights(const Listing& snapshot, const Part& part, const std::string& variant) {
  try {
    return whole_weights(snapshot, part, variant);
  } catch (const InputError&) {
    return std::nullopt;  // Only other variants have been downloaded.
  }
}

/// Saving a fine-tune over a downloaded model writes plain names, and leaves the old fp16 files beside them.
void prefer_newer_plain_weights(CheckpointFiles& found, const FolderLayout& layout) {
  const Listing listing = list_folder(found.folder, layout);
  const auto written = [&](const WeightFiles& weights) {
    std::error_code ignored;
    return fs::last_write_time(found.folder / weights.files.front(), ignored);
  };
  for (const Part& part : found.parts) {
    const auto chosen = found.weights.find(part.component);
    if (chosen == found.weights.end() || chosen->second.variant.empty()) continue;
    // .bin files count only where there are no safetensors, so the variant is left out of the listing.
    Listing others = listing;
    const std::string mark = "." + chosen->second.variant;
    std::erase_if(others.files,
                  [&](const std::string& file) { return to_lower(file).find(mark) != std::string::npos; });
    const auto plain = local_weights(others, part, "");
    if (plain && plain->variant.empty() && written(*plain) > written(chosen->second)) chosen->second = *plain;
  }
}

CheckpointFiles download(HubRepository& hub, const HubRevision& revision, const CheckpointOptions& options,
                         const FolderLayout& layout) {
  const Listing listing{.origin = options.model,
                        .folder = revision.folder,
                        .files = revision.files,
                        .fetch = [&](const std::string& file) { hub.download(revision, file); }};

  // Every component's files are chosen first, so that an error shows before gigabytes have been downloaded.
  CheckpointFiles found{.folder = revision.folder, .parts = layout.gather(listing)};
  const Listing snapshot = list_folder(revision.folder, layout);
  for (const Part& part : found.parts) {
    const auto local = local_weights(snapshot, part, options.variant);
    // fp16 is preferred for its smaller download, which is no gain where the plain files are already here.
    const bool will_do = local && (!options.need_weights || (options.variant.empty() && local->variant.empty()));
    if (will_do) {
      found.weights[part.component] = *local;
    } else if (options.need_weights) {
      found.weights[part.component] = required_weights(listing, part, options.variant);
    }
  }
  for (const auto& [component, weights] : found.weights) std::ranges::for_each(weights.files, listing.fetch);
  // A revision without weights must not hide an older one that has them.
  if (options.need_weights || !hub.cached()) hub.adopt(revision);
  return found;
}

CheckpointFiles find_on_hub(const CheckpointOptions& options, const FolderLayout& layout) {
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(options.model, settings, options.on_download);
  std::optional<CheckpointFiles> cached;
  try {
    if (const auto folder = hub.cached()) cached = find_in_folder(*folder, options, layout);
  } catch (const InputError& error) {
    if (settings.offline) {
      throw InputError("HF_HUB_OFFLINE is set, and the cached copy of {} will not do: {}", options.model, error.what());
    }
  }
  if (!cached) return download(hub, hub.latest(), options, layout);
  const HubName name(options.model);
  if (settings.offline || !options.need_weights || name.names_a_commit()) return *cached;
  try {
    CheckpointFiles latest = download(hub, hub.latest(HubRepository::RetryPolicy::Brief), options, layout);
    if (latest.folder != cached->folder) {
      latest.hub.warning = formatted("{} has a new revision on the hub, which is now used; the one before is {}@{}",
                                     options.model, name.repository, cached->folder.filename().string());
    }
    return latest;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    cached->hub.warning = formatted("using the cached copy of {}: {}", options.model, error.what());
    return *cached;
  }
}

CheckpointFiles find_files(const CheckpointOptions& options, const FolderLayout& layout) {
  const std::string& model = options.model;
  std::error_code error;
  if (model == kMiniature || fs::is_directory(model, error)) {
    CheckpointFiles found = find_in_folder(model_path(model), options, layout);
    if (options.variant.empty()) prefer_newer_plain_weights(found, layout);
    return found;
  }
  if (!is_hub_name(model) || has_tensor_extension(model)) {
    throw InputError("{} {}: {}; give a file, a folder, or a hub name like owner/model", layout.option, quote(model),
                     error.message());
  }
  CheckpointFiles found = find_on_hub(options, layout);
  found.hub.repository = HubName(model).repository;
  found.hub.commit = found.folder.filename();
  return found;
}

}  // namespace

bool names_a_file(const fs::path& path) {
  std::error_code ignored;
  return path != kMiniature && fs::exists(path, ignored) && !fs::is_directory(path, ignored);
}

std::vector<std::string> tokenizer_files(Architecture architecture) {
  std::vector<std::string> files;
  const auto add = [&](const fs::path& folder, bool is_clip) {
    files.insert(files.end(), {folder / "tokenizer_config.json", folder / "special_tokens_map.json"});
    if (is_clip) files.insert(files.end(), {folder / "vocab.json", folder / "merges.txt"});
    if (architecture != Architecture::Sdxl) files.push_back(folder / "tokenizer.json");
  };
  const bool has_two = architecture == Architecture::Sdxl || architecture == Architecture::Flux;
  add(kTokenizers[0], /*is_clip=*/has_two);
  if (has_two) add(kTokenizers[1], /*is_clip=*/architecture == Architecture::Sdxl);
  return files;
}

void refuse_text_encoders(const fs::path& model) {
  throw InputError("{} is an SDXL model, which has its own text encoders; leave out --text-encoder", model.string());
}

Architecture architecture_of(Config index) {
  const std::string pipeline = index.text("_class_name", "");
  if (pipeline.starts_with("StableDiffusionXL")) return Architecture::Sdxl;
  for (const auto& [name, architecture] : kPipelines) {
    if (name == pipeline) return architecture;
  }
  index.refuse("_class_name",
               "Tandem does not run this model; it runs SDXL, FLUX.1 dev and schnell, FLUX.2 klein and Z-Image");
}

CheckpointFiles find_checkpoint_files(const CheckpointOptions& options, const std::set<std::string>& replaced) {
  const auto gather = [&](const Listing& listing) { return gather_pipeline(listing, replaced); };
  FolderLayout layout{"--model", {"", "scheduler"}, gather};
  layout.folders.insert(layout.folders.end(), kNetworks.begin(), kNetworks.end());
  layout.folders.insert(layout.folders.end(), kTokenizers.begin(), kTokenizers.end());
  return find_files(options, layout);
}

CheckpointFiles find_component_files(const CheckpointOptions& options, const ComponentLayout& layout) {
  const auto gather = [&](const Listing& listing) { return gather_network(listing, layout); };
  return find_files(options, {layout.option, layout.folders, gather});
}

TensorMap read_weights(const CheckpointFiles& found, const std::string& component, const std::string& variant) {
  const auto weights = found.weights.find(component);
  if (weights == found.weights.end()) return {};
  if (!variant.empty() && weights->second.variant.empty()) {
    log::info("found no {} files, and took the plain {}", quote(variant), join(weights->second.files));
  }
  TensorMap tensors;
  for (const std::string& file : weights->second.files) {
    TensorMap stored = read_tensor_file(found.folder / file).tensors;
    refuse_quantised(stored, found.folder / file);
    for (auto& [name, tensor] : stored) {
      const auto [entry, added] = tensors.try_emplace(canonical_name(component, name), std::move(tensor));
      if (added) continue;
      throw InputError("tensor {} is in both {} and {}; save the model again into an empty folder",
                       quote(formatted("{}.{}", component, entry->first)), entry->second.file->path().string(),
                       (found.folder / file).string());
    }
  }
  return tensors;
}

std::string config_file(std::string_view component) {
  if (component == "model_index") return "model_index.json";
  return formatted("{}/{}", component, component == "scheduler" ? "scheduler_config.json" : "config.json");
}

}  // namespace tandem
