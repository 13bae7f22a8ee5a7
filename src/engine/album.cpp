#include "engine/album.h"

#include <algorithm>

#include "formats/file.h"

namespace tandem {
namespace {

/// Beside the latest picture, however large that is.
constexpr int64_t kKeptBytes = 32 * kMiB;

std::shared_ptr<const std::string> content_of(const Attachment& file) {
  return file.content ? file.content : std::make_shared<std::string>(read_text(file.name, kMaxImageFileBytes));
}

bool is_ready_face(std::string_view content) {
  const size_t first = content.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && (content[first] == '{' || content[first] == '[');
}

}  // namespace

Album::Key Album::key_of(const Attachment& file) {
  return {file.content ? "" : File::open(file.name).identity(), file.content};
}

SharedImage Album::picture(const std::optional<Attachment>& file) {
  if (!file) return nullptr;
  const Key key = key_of(*file);
  const std::scoped_lock lock(mutex_);
  if (const auto known = std::ranges::find(pictures_, key, &decltype(pictures_)::value_type::first);
      known != pictures_.end()) {
    pictures_.splice(pictures_.begin(), pictures_, known);
    return known->second;
  }
  int64_t bytes = 0;
  pictures_.remove_if([&](const auto& entry) {
    bytes += std::ssize(entry.second->image.rgb) + std::ssize(entry.second->alpha) +
             (entry.first.second ? std::ssize(*entry.first.second) : 0);
    return bytes > kKeptBytes;
  });
  return pictures_
      .emplace_front(key, std::make_shared<const DecodedImage>(decode_image(*content_of(*file), file->name)))
      .second;
}

void Album::add_pictures(const Request& request, Materials& materials) {
  materials.image = picture(request.image);
  materials.mask = picture(request.mask);
  materials.keypoints = picture(request.keypoints);
  for (const Control& control : request.controls) {
    materials.controls.push_back(control.image ? picture(control.image) : materials.image);
  }
  for (const ImagePrompt& prompt : request.image_prompts) materials.image_prompts.push_back(picture(prompt.image));
}

std::shared_ptr<const Face> Album::face(const Attachment& file, const std::function<InstantIdFiles()>& files) {
  return faces_.get(key_of(file), [&] {
    const auto content = content_of(file);
    if (is_ready_face(*content)) return std::make_shared<const Face>(parse_face(*content, file.name));
    const Image photo = decode_image(*content, file.name).image;
    if (!files) return std::make_shared<const Face>(Face{{}, Keypoints(), photo.width, photo.height});
    const InstantIdFiles found = files();
    const FaceFinder& finder =
        finders_.get({found.detector, found.recogniser}, [&] { return FaceFinder(found.detector, found.recogniser); });
    return std::make_shared<const Face>(finder.largest_face(photo, file.name));
  });
}

void Album::add_faces(const Request& request, Materials& materials, const std::function<InstantIdFiles()>& files) {
  if (!request.face) return;
  materials.face = face(*request.face, files);
  if (request.keypoints) return;
  materials.pose = request.pose ? face(*request.pose, files) : materials.face;
  if (!materials.pose->keypoints) {
    throw InputError("{} has no keypoints; add them with its size, or give a pose or an image of keypoints",
                     (request.pose ? request.pose : request.face)->name);
  }
}

}  // namespace tandem
