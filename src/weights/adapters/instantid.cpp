// InstantID's four files, in the places where its authors' instructions and other programs put them.
#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "weights/adapters/component.h"
#include "weights/checkpoint/files.h"

namespace tandem {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kAuthors =
    "get it from https://huggingface.co/InstantX/InstantID, whose authors license their checkpoints for research only";
constexpr std::string_view kInsightFace =
    "unpack antelopev2.zip from https://github.com/deepinsight/insightface/releases there. InsightFace licenses its "
    "models for non-commercial research only";

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path find_adapter(const fs::path& folder) {
  if (names_a_file(folder)) return folder;
  for (const fs::path& place : {folder, folder / "checkpoints"}) {
    for (const char* name : {"ip-adapter.safetensors", "ip-adapter.bin"}) {
      if (is_there(place / name)) return place / name;
    }
  }
  throw InputError("--instantid: {} is missing; {}", (folder / "ip-adapter.bin").string(), kAuthors);
}

/// `home` holds the adapter. ComfyUI keeps that in models/instantid, and the ControlNet among the others.
fs::path find_controlnet(const fs::path& home, const Catalog& catalog) {
  const fs::path beside = home / "ControlNetModel";
  for (const char* ending : {".fp16.safetensors", ".safetensors", ".bin"}) {
    const fs::path weights = beside / formatted("diffusion_pytorch_model{}", ending);
    if (is_there(weights)) return is_there(beside / "config.json") ? beside : weights;
  }
  for (const Catalog& models : {Catalog({home.parent_path()}), catalog}) {
    for (const CatalogEntry& entry : models.list(ModelKind::ControlNet)) {
      std::string name = to_lower(entry.name);
      std::erase_if(name, [](char c) { return c == '_' || c == '-'; });
      if (name.find("instantid") != std::string::npos) return entry.path;
    }
  }
  throw InputError("--instantid: {} is missing; {}", (beside / "diffusion_pytorch_model.safetensors").string(),
                   kAuthors);
}

fs::path find_face_model(const char* name, const fs::path& home, const Catalog& catalog) {
  std::vector<fs::path> roots = {home, home.parent_path()};
  roots.insert(roots.end(), catalog.folders().begin(), catalog.folders().end());
  if (const auto user = environment("HOME")) roots.push_back(fs::path(*user) / ".insightface");
  if (is_there(home / name)) return home / name;
  for (const fs::path& root : roots) {
    for (const char* between : {"", "models", "insightface/models", "models/insightface/models"}) {
      // The archive has a folder of its own name, so unpacking it often doubles that.
      for (const char* pack : {"antelopev2", "antelopev2/antelopev2"}) {
        if (fs::path file = root / between / pack / name; is_there(file)) return file;
      }
    }
  }
  throw InputError("--instantid: {} is missing; {}", (home / "antelopev2" / name).string(), kInsightFace);
}

}  // namespace

InstantIdFiles find_instantid(const fs::path& folder, const Catalog& catalog, bool needs_detection) {
  InstantIdFiles files{.ip_adapter = find_adapter(folder)};
  const fs::path home = fs::absolute(files.ip_adapter).lexically_normal().parent_path();
  files.controlnet = find_controlnet(home, catalog);
  if (needs_detection) {
    files.detector = find_face_model("scrfd_10g_bnkps.onnx", home, catalog);
    files.recogniser = find_face_model("glintr100.onnx", home, catalog);
  }
  return files;
}

}  // namespace tandem
