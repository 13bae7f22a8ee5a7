// Which of the models under --models-dir can run, judged by their headers and configs. Verdicts are remembered for as
// long as the files are unchanged. All of it is thread-safe.
#pragma once

#include "engine/options.h"

namespace tandem {

struct ListedModel {
  std::string name;
  std::filesystem::path path;
  /// Why it cannot run. Empty if it can.
  std::string problem;
  /// For a LoRA, the other name that its trainer gave it.
  std::string alias;
  /// For a checkpoint: it needs no picture, and no choice of VAE, sampler or type.
  bool draws_alone = false;
  /// A checkpoint's own family, or those that a LoRA may be for. Empty where nothing shows it.
  std::vector<Architecture> families;
};

std::vector<ListedModel> list_models(const EngineOptions& options, ModelKind kind);

/// For requests that name none: the options' own; else the first listed SDXL that draws alone, or of another family
/// that does, or failing that, the first that runs; else the hub's SDXL base.
std::string default_model(const EngineOptions& options);

/// An alias that several LoRAs have is an InputError.
std::optional<std::filesystem::path> find_lora_by_alias(const EngineOptions& options, const std::string& alias);

}  // namespace tandem
