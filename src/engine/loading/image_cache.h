// A request's attachments, read and decoded. The latest few are kept, since many images start from the same photo.
#pragma once

#include <functional>
#include <mutex>

#include "base/lru_cache.h"
#include "pipeline/decoded_inputs.h"
#include "weights/adapters/component.h"

namespace tandem {

class ImageCache {
 public:
  /// Sets the pictures of `decoded`. Thread-safe.
  void add_pictures(const Request& request, DecodedInputs& decoded);

  /// A1111's text in a picture's file, or nothing.
  static std::string parameters(const Attachment& file);

  /// Sets its faces. `files` is called only if one has to be found in a photo. Where it is empty, a photo gives a face
  /// that has nothing but its size, which is enough to plan with. For one thread.
  void add_faces(const Request& request, DecodedInputs& decoded, const std::function<InstantIdFiles()>& files);

 private:
  /// A file's identity, or the content itself.
  using Key = std::pair<std::string, std::shared_ptr<const std::string>>;

  static Key key_of(const Attachment& file);
  SharedImage picture(const std::optional<Attachment>& file);
  std::shared_ptr<const Face> face(const Attachment& file, const std::function<InstantIdFiles()>& files);

  std::mutex mutex_;
  /// The latest first.
  std::list<std::pair<Key, SharedImage>> pictures_;
  LruCache<Key, std::shared_ptr<const Face>> faces_{4};
  LruCache<std::pair<std::filesystem::path, std::filesystem::path>, FaceFinder> finders_{1};
};

}  // namespace tandem
