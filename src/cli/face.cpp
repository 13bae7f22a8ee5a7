#include "vision/face.h"

#include <iostream>

#include "cli/commands.h"
#include "engine/loading/model_resolver.h"
#include "formats/file.h"

namespace tandem::cli {

void face(const Arguments& arguments) {
  const Image photo = decode_image(read_text(arguments.photo, kMaxImageFileBytes), arguments.photo).image;
  const InstantIdFiles files =
      ModelResolver(arguments.engine).instantid(arguments.request.instantid, /*needs_detection=*/true);
  std::cout << to_json(FaceFinder(files.detector, files.recogniser).largest_face(photo, arguments.photo)) << '\n';
}

}  // namespace tandem::cli
