// What needs files and no device: the hub, and faces.
#include "engine/loading/model_resolver.h"
#include "formats/image/image_file.h"
#include "hub/repository.h"
#include "native/bindings.h"
#include "vision/face.h"
#include "weights/catalog/model_files.h"

namespace tandem::python {
namespace {

/// Downloads one file of a repository, and gives its path. `choose` gets the names of all, and returns one.
std::string fetch(const std::string& name, nb::handle choose, nb::handle on_download) {
  std::string path;
  with_downloads({}, on_download, [&](const EngineOptions& options) {
    const auto chosen = [&](const auto& files) {
      return with_gil(
          [&] { return nb::cast<std::string>(choose(std::vector<std::string>(files.begin(), files.end()))); });
    };
    HubRepository hub(name, HubSettings::from_environment(), options.checkpoint.on_download);
    const HubRevision revision = hub.latest();
    const std::string file = chosen(revision.files);
    hub.download(revision, file);
    // An older snapshot may hold a whole model, which this one file must not hide.
    if (!hub.cached()) hub.adopt(revision);
    path = revision.folder / file;
  });
  return path;
}

std::optional<std::string> cached(const std::string& name) {
  return HubRepository(name, HubSettings::from_environment()).cached();
}

std::string find_face(const nb::bytes& content, const std::string& name, const std::string& instantid) {
  const std::string_view file = view_of(content);
  const WithoutGil no_gil;
  const InstantIdFiles files = ModelResolver({}).instantid(instantid, /*needs_detection=*/true);
  return to_json(FaceFinder(files.detector, files.recogniser).largest_face(decode_image(file, name).image, name));
}

nb::tuple draw_face(std::string_view json) {
  const Face face = parse_face(json, "kps");
  return to_python(draw_keypoints(face, face.width, face.height));
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("is_hub_name", is_hub_name).def("fetch", fetch).def("cached", cached);
  module.attr("miniature") = model_path(std::string(kMiniature)).string();
  module.def("find_face", find_face).def("draw_face", draw_face);
}

}  // namespace tandem::python
