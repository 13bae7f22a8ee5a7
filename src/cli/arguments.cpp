#include "cli/commands.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/file.h"
#include "request/prompts_file.h"

namespace tandem::cli {

// An adapter's option that comes once for each adapter goes by position. Otherwise it belongs to the adapter before it.
void Arguments::read_request_options() {
  const auto times = [&](std::string_view name, size_t end) {
    return static_cast<size_t>(
        std::ranges::count(std::span(given).first(end), name, [](const auto& option) { return option.first->name; }));
  };
  for (const Field& field : request_fields()) {
    std::set<size_t> taken;
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i].first != &field) continue;
      const bool by_position = times(field.name, given.size()) >= times(field.list, given.size());
      const size_t index = by_position ? taken.size() : std::max<size_t>(times(field.list, i), 1) - 1;
      if (!taken.insert(index).second) throw InputError("--{} is given twice for one --{}", field.name, field.list);
      field.parse(request, given[i].second, index);
      has_prompt |= field.name == "prompt";
    }
  }
}

std::vector<Request> Arguments::requests(std::vector<std::string>& origins) const {
  constexpr int64_t kMaxFile = 64 * kMiB;
  if (prompts_file.empty()) {
    check(request);
    return {request};
  }
  if (has_prompt) throw InputError("give a prompt or --prompts, not both");
  return parse_prompts(read_text(prompts_file == "-" ? "/dev/stdin" : prompts_file, kMaxFile), prompts_file, request,
                       &origins);
}

}  // namespace tandem::cli
