#include "engine/loading/image_cache.h"

#include <algorithm>

#include "formats/file.h"

namespace tandem {
namespace {

/// Beside the pictures that are in use and the latest, however large those are.
constexpr int64_t kKeptBytes = 32 * kMiB;

std::shared_ptr<const std::string> content_of(const Attachment& file) {
  return file.content ? file.content : std::make_shared<std::string>(read_text(file.name, kMaxImageFileBytes));
}

bool is_ready_face(std::string_view content) {
  const size_t first = content.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return first != std::string_view::npos && (content[first] == '{' || content[first] == '[');
}

}  // namespace

ImageCache::Key ImageCache::key_of(const Attachment& file) {
  return {file.content ? "" : File::open(file.name).identity(), file.content};
}

SharedImage ImageCache::picture(const std::optional<Attachment>& file) {
  if (!file) return nullptr;
  const Key key = key_of(*file);
  std::unique_lock lock(mutex_);
  if (const auto known = std::ranges::find(pictures_, key, &decltype(pictures_)::value_type::first);
      known != pictures_.end()) {
    pictures_.splice(pictures_.begin(), pictures_, known);
    return known->second;
  }
  int64_t bytes = 0;
  pictures_.remove_if([&](const auto& entry) {
    if (entry.second.use_count() > 1) return false;
    bytes += std::ssize(entry.second->image.rgb) + std::ssize(entry.second->alpha) +
             (entry.first.second ? std::ssize(*entry.first.second) : 0);
    return bytes > kKeptBytes;
  });
  lock.unlock();
  auto decoded = std::make_shared<const DecodedImage>(decode_image(*content_of(*file), file->name));
  lock.lock();
  return pictures_.emplace_front(key, std::move(decoded)).second;
}

void ImageCache::add_pictures(const Request& request, DecodedInputs& decoded) {
  decoded.image = picture(request.image);
  decoded.mask = picture(request.mask);
  if (request.outpaint) add_outpainting(decoded, *request.outpaint);
  decoded.keypoints = picture(request.keypoints);
  for (const Control& control : request.controls) {
    decoded.controls.push_back(control.image ? picture(control.image) : decoded.image);
  }
  for (const ImagePrompt& prompt : request.image_prompts) decoded.image_prompts.push_back(picture(prompt.image));
  for (const Reference& reference : request.references) decoded.references.push_back(picture(reference.image));
}

std::string ImageCache::parameters(const Attachment& file) {
  return image_parameters(*content_of(file), file.name).value_or("");
}

std::shared_ptr<const Face> ImageCache::face(const Attachment& file, const std::function<InstantIdFiles()>& files) {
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

void ImageCache::add_faces(const Request& request, DecodedInputs& decoded,
                           const std::function<InstantIdFiles()>& files) {
  if (!request.face) return;
  decoded.face = face(*request.face, files);
  if (request.keypoints) return;
  decoded.pose = request.pose ? face(*request.pose, files) : decoded.face;
  if (!decoded.pose->keypoints) {
    throw InputError("{} has no keypoints; add them with its size, or give a pose or an image of keypoints",
                     (request.pose ? request.pose : request.face)->name);
  }
}

}  // namespace tandem
