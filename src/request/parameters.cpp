#include "request/parameters.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/format.h"
#include "base/system.h"
#include "base/text.h"
#include "request/names.h"

namespace tandem {
namespace {

/// A value that could be mistaken for the list's own punctuation is written as a JSON string.
std::string quote_if_needed(std::string_view value) {
  // A file's name need not be UTF-8, and the metadata must be.
  std::string quoted = nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  if (value.find_first_of(",:\n") != std::string_view::npos) return quoted;
  return nlohmann::json::parse(quoted).get<std::string>();
}

}  // namespace

std::string a1111_parameters(const Request& resolved, std::string_view model_name) {
  std::vector<std::string> lines;
  if (!resolved.prompt.empty()) lines.push_back(resolved.prompt);
  if (resolved.negative && !resolved.negative->empty()) lines.push_back("Negative prompt: " + *resolved.negative);
  lines.push_back(
      formatted("Steps: {}, Sampler: {}, Schedule type: {}, CFG scale: {}, Seed: {}, Size: {}, Model: {}, RNG: {}, "
                "Version: Tandem {}",
                resolved.steps, a1111_name(resolved.sampler.value()), a1111_name(resolved.schedule.value()),
                resolved.guidance, resolved.seed.value(), to_string(resolved.size.value()), quote_if_needed(model_name),
                a1111_name(resolved.rng), version()));
  return join(lines, "\n");
}

}  // namespace tandem
