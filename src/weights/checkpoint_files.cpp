#include "weights/checkpoint_files.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/format.h"
#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "formats/hub.h"
#include "formats/safetensors.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

constexpr std::array kNetworks = {"text_encoder", "text_encoder_2", "vae", "unet"};
constexpr std::array kConfigured = {"scheduler", "text_encoder", "text_encoder_2", "vae", "unet"};
constexpr std::array kTokenizers = {"tokenizer", "tokenizer_2"};
constexpr std::array kTokenizerFiles = {"vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json"};

bool is_pickle_name(std::string_view name) {
  const std::string extension = to_lower(fs::path(name).extension().string());
  return extension == ".bin" || extension == ".ckpt" || extension == ".pt" || extension == ".pth";
}

bool is_weight_name(std::string_view name) { return is_pickle_name(name) || to_lower(name).ends_with(".safetensors"); }

/// Only the folders that matter are listed, since the path might be anything, a home folder included.
Listing list_folder(const fs::path& folder) {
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
  add("");
  for (const char* part : kConfigured) add(part);
  for (const char* part : kTokenizers) add(part);
  return listing;
}

/// Checks that this is a whole SDXL pipeline, and fetches its small files.
void gather_configs(const Listing& listing) {
  const std::string index = config_file("model_index");
  if (!listing.files.contains(index)) {
    throw InputError("{} has no {}, so it is not a model in diffusers' layout; --model takes the folder with that file",
                     listing.origin.string(), index);
  }
  Config pipeline(listing.read(index), listing.describe(index));
  if (!pipeline.text("_class_name", "").starts_with("StableDiffusionXL")) {
    pipeline.refuse("_class_name", "this is not an SDXL model, and Tandem runs only StableDiffusionXL pipelines");
  }
  for (const char* component : kConfigured) {
    if (!listing.files.contains(config_file(component))) {
      throw InputError("{} is missing; a model needs all of these components: {}",
                       listing.describe(config_file(component)), join(kConfigured));
    }
  }
  for (const char* component : kConfigured) listing.fetch(config_file(component));
  for (const char* tokenizer : kTokenizers) {
    for (const char* name : kTokenizerFiles) {
      if (const std::string file = fs::path(tokenizer) / name; listing.files.contains(file)) listing.fetch(file);
    }
  }
}

std::optional<std::string> first_missing(const Listing& listing, const WeightFiles& weights) {
  const auto found = std::ranges::find_if(weights.files, [&](const auto& f) { return !listing.files.contains(f); });
  return found != weights.files.end() ? std::optional(*found) : std::nullopt;
}

std::optional<WeightFiles> whole_weights(const Listing& listing, const std::string& component,
                                         const std::string& variant) {
  auto weights = choose_weights(listing, component, variant);
  return weights && !first_missing(listing, *weights) ? weights : std::nullopt;
}

WeightFiles required_weights(const Listing& listing, const std::string& component, const std::string& variant) {
  if (const auto weights = choose_weights(listing, component, variant)) {
    const auto missing = first_missing(listing, *weights);
    if (!missing) return *weights;
    throw InputError("{} is missing, and is a shard of the {}; download or copy it again", listing.describe(*missing),
                     component);
  }
  for (const std::string& file : listing.files) {
    if (file.starts_with(component + "/") && is_pickle_name(file)) {
      throw InputError(
          "{} is in PyTorch's format, and Tandem reads only safetensors; load the model in diffusers and "
          "call save_pretrained",
          listing.describe(file));
    }
  }
  throw InputError("{} is missing, and the {} has no other weights; download or copy it again",
                   listing.describe(plain_weight_file(component)), component);
}

CheckpointFiles find_in_folder(const fs::path& folder, const CheckpointOptions& options) {
  const Listing listing = list_folder(folder);
  gather_configs(listing);
  CheckpointFiles found{.folder = folder};
  for (const char* component : kNetworks) {
    if (options.need_weights) {
      found.weights[component] = required_weights(listing, component, options.variant);
    } else if (const auto weights = whole_weights(listing, component, options.variant)) {
      found.weights[component] = *weights;
    }
  }
  return found;
}

std::optional<WeightFiles> weights_at_hand(const Listing& snapshot, const std::string& component,
                                           const std::string& variant) {
  try {
    return whole_weights(snapshot, component, variant);
  } catch (const InputError&) {
    return std::nullopt;  // Only other variants have been downloaded.
  }
}

CheckpointFiles download(HubRepository& hub, const HubRevision& revision, const CheckpointOptions& options) {
  const Listing listing{.origin = options.model,
                        .folder = revision.folder,
                        .files = revision.files,
                        .fetch = [&](const std::string& file) { hub.download(revision, file); }};
  gather_configs(listing);

  // Every component is settled first, so that a fault shows before gigabytes have been fetched.
  CheckpointFiles found{.folder = revision.folder};
  const Listing snapshot = list_folder(revision.folder);
  for (const char* component : kNetworks) {
    const auto at_hand = weights_at_hand(snapshot, component, options.variant);
    // fp16 is preferred for its smaller download, which is no gain where the plain files are already here.
    const bool will_do = at_hand && (!options.need_weights || (options.variant.empty() && at_hand->variant.empty()));
    if (will_do) {
      found.weights[component] = *at_hand;
    } else if (options.need_weights) {
      found.weights[component] = required_weights(listing, component, options.variant);
    }
  }
  for (const auto& [component, weights] : found.weights) std::ranges::for_each(weights.files, listing.fetch);
  // A revision without weights must not hide an older one that has them.
  if (options.need_weights || !hub.cached()) hub.adopt(revision);
  return found;
}

CheckpointFiles find_on_hub(const CheckpointOptions& options) {
  const HubSettings settings = HubSettings::from_environment();
  HubRepository hub(options.model, settings, options.on_download);
  std::optional<CheckpointFiles> cached;
  try {
    if (const auto folder = hub.cached()) cached = find_in_folder(*folder, options);
  } catch (const InputError& error) {
    if (settings.offline) {
      throw InputError("HF_HUB_OFFLINE is set, and the cached copy of {} will not do: {}", options.model, error.what());
    }
  }
  if (!cached) return download(hub, hub.latest(), options);
  if (settings.offline || !options.need_weights) return *cached;
  try {
    return download(hub, hub.latest(HubRepository::Patience::Brief), options);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    log::warn("using the cached copy of {}: {}", options.model, error.what());
    return *cached;
  }
}

[[noreturn]] void refuse_single_file(const fs::path& file) {
  if (file.filename() == config_file("model_index")) {
    throw InputError("--model {}: give the folder that holds this file", file.string());
  }
  read_safetensors(file);  // A damaged file is better named as that.
  throw InputError("--model {}: single-file checkpoints are not supported yet; give a folder in diffusers' layout",
                   file.string());
}

}  // namespace

CheckpointFiles find_checkpoint_files(const CheckpointOptions& options) {
  const std::string& model = options.model;
  if (model == "miniature") return find_in_folder(install_folder() / "share/tandem/miniature", options);

  std::error_code error;
  const fs::file_status status = fs::status(model, error);
  if (fs::is_directory(status)) return find_in_folder(model, options);
  if (fs::exists(status)) refuse_single_file(model);
  if (is_hub_name(model) && !is_weight_name(model)) return find_on_hub(options);
  throw InputError("--model {}: {}; give a folder, a hub name like owner/model, or miniature", quote(model),
                   error.message());
}

std::string config_file(std::string_view component) {
  if (component == "model_index") return "model_index.json";
  return formatted("{}/{}", component, component == "scheduler" ? "scheduler_config.json" : "config.json");
}

}  // namespace tandem
