#include "cli/commands.h"

#include "base/error.h"
#include "formats/file.h"
#include "request/prompts_file.h"

namespace tandem::cli {

std::vector<Request> Arguments::requests() const {
  constexpr int64_t kLargestFile = 64 * kMiB;
  if (prompts_file.empty()) return expand(request);
  if (has_prompt) throw InputError("give a prompt or --prompts, not both");
  return parse_prompts(read_text(prompts_file == "-" ? "/dev/stdin" : prompts_file, kLargestFile), prompts_file,
                       request);
}

}  // namespace tandem::cli
