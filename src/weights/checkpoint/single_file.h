// A checkpoint in one file, as Civitai serves them, seen as the diffusers folder that it stands for.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "formats/tensor/stored_tensor.h"
#include "weights/checkpoint/architecture.h"

namespace tandem {

/// The members of a JSON object. Turbo was distilled for one to four steps without guidance.
constexpr std::string_view kTurboDefaults = R"("steps": 4, "guidance": 1)";

struct SingleFile {
  void add(const std::string& component, const TensorMap& own, std::string config);

  Architecture architecture = Architecture::Sdxl;
  /// By component and diffusers' name.
  TensorMap tensors;
  /// JSON, for each component that the file has, and for "scheduler" and "model_index".
  std::map<std::string, std::string, std::less<>> configs;
  /// JSON: what its metadata says of the steps, the guidance and the size.
  std::string defaults = "{}";
  /// As `Checkpoint` has them.
  std::optional<bool> distilled;
  std::string variant_source;
};

/// Reads no tensor's data, but any NAME.yaml beside the file. Another family of model, or a part of SDXL, is an
/// InputError that says which.
SingleFile read_single_file(const std::filesystem::path& path);

}  // namespace tandem
