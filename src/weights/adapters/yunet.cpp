#include "hub/repository.h"
#include "weights/adapters/component.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRepository = "opencv/face_detection_yunet";
constexpr const char* kFile = "face_detection_yunet_2023mar.onnx";

std::vector<fs::path> with_subfolders(const fs::path& folder) {
  std::vector folders = {folder};
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    folders.push_back(*entry);
  return folders;
}

}  // namespace

fs::path find_yunet(const CheckpointOptions& options) {
  std::error_code absent;
  for (const fs::path& root : options.models_dirs) {
    for (const fs::path& parent : {root, root / "models"}) {
      for (const fs::path& folder : with_subfolders(parent)) {
        if (fs::is_regular_file(folder / kFile, absent)) return folder / kFile;
      }
    }
  }
  try {
    HubRepository hub(kRepository, HubSettings::from_environment(), options.on_download);
    if (const auto cached = hub.cached(); cached && fs::exists(*cached / kFile, absent)) return *cached / kFile;
    const HubRevision revision = hub.latest();
    hub.download(revision, kFile);
    hub.adopt(revision);
    return revision.folder / kFile;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    throw InputError("the detailer needs {} from the hub's {}; put it under --models-dir, as it cannot be fetched: {}",
                     kFile, kRepository, error.what());
  }
}

}  // namespace tandem
