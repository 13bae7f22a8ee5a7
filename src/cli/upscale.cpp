#include "cli/commands.h"
#include "engine/loading/image_cache.h"
#include "request/a1111/parameters.h"

namespace tandem::cli {

void upscale(const Arguments& arguments) {
  constexpr double kDefaultScale = 2;
  Arguments own = arguments;
  Request& request = own.request;
  request.image = Attachment{arguments.photo};
  request.strength = 0;
  request.upscale = request.upscale.value_or(kDefaultScale);
  if (request.needs_model() && !arguments.has_prompt) {
    auto settings = split_parameters(ImageCache::parameters(*request.image));
    request.prompt = settings["Prompt"];
    if (!request.negative && settings.contains("Negative prompt")) request.negative = settings["Negative prompt"];
  }
  own.has_prompt = true;
  generate(own);
}

}  // namespace tandem::cli
