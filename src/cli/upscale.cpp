#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "cli/commands.h"
#include "engine/loading/image_cache.h"
#include "request/a1111/parameters.h"
#include "request/grid.h"

namespace tandem::cli {
namespace {

bool needs_model(const Request& request) {
  const Grid grid(request);
  if (std::ranges::count(grid.axes(), nullptr, &Grid::Axis::field) > 0) return true;
  return std::ranges::any_of(std::views::iota(0, grid.cells()), [&](int i) { return grid.cell(i).needs_model(); });
}

void take_prompts_of_picture(Request& request) {
  const std::optional<RestoredSettings> restored = read_parameters(ImageCache::parameters(*request.image));
  if (!restored)
    return log::warn("{} records no prompt, so there is none; give one with --prompt", request.image->name);
  const Request& own = restored->request;
  request.prompt = own.prompt;
  request.literal |= own.literal;
  request.loras.insert(request.loras.end(), own.loras.begin(), own.loras.end());
  if (!request.negative) request.negative = own.negative;
  if (request.model.empty() && !own.model.empty()) {
    log::warn("{} was drawn by {}, but without --model the default model draws on it", request.image->name, own.model);
  }
}

}  // namespace

void upscale(const Arguments& arguments) {
  constexpr double kDefaultScale = 2;
  Arguments own = arguments;
  Request& request = own.request;
  request.image = Attachment{arguments.photo};
  request.strength = 0;
  request.upscale = request.upscale.value_or(kDefaultScale);
  if (!arguments.has_prompt && needs_model(request)) take_prompts_of_picture(request);
  own.has_prompt = true;
  generate(own);
}

}  // namespace tandem::cli
