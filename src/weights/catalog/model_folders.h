// Where A1111, Forge, ComfyUI, SwarmUI and Stability Matrix keep each kind of model under their roots.
#pragma once

#include <filesystem>
#include <vector>

namespace tandem {

enum class ModelKind {
  Checkpoint,
  Vae,
  Lora,
  Embedding,
  ControlNet,
  IpAdapter,
  ImageEncoder,
  InstantId,
  TextEncoder,
  Upscaler,
  Wildcard
};

struct ModelFolder {
  std::filesystem::path path;
  ModelKind kind;
};

/// `root` is a program's root or its folder of models. A flat folder of checkpoints has none.
std::vector<ModelFolder> find_model_folders(const std::filesystem::path& root);

/// The folders that may hold the other parts of a model's file: the one above its diffusion_models/ or the like, and
/// its own.
std::vector<std::filesystem::path> roots_around(const std::filesystem::path& file);

}  // namespace tandem
