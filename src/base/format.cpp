#include "base/format.h"

namespace tandem {

std::string format_erased(std::string_view text, std::format_args arguments) { return std::vformat(text, arguments); }

}  // namespace tandem
