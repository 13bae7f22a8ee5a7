// Finding images by their prompts and settings. It knows no table.
#pragma once

#include "jobs/job.h"

namespace tandem {

constexpr size_t kMaxSearchBytes = 2000;

/// An image's request as `Search` reads it, which is far quicker than JSON. It is stored, so a change to its form needs
/// a migration.
std::string search_text(const Json& request);

/// Words and "quoted phrases", all of which must occur, in any letter case. FIELD:WORD looks in one field, where a
/// number must be equal. Only `negative:` looks in the negative prompt, which says what a picture does not show.
class Search {
 public:
  /// Text that is not UTF-8, or is past the limit, is an InputError.
  explicit Search(std::string_view typed);

  bool is_empty() const { return terms_.empty(); }
  bool matches(std::string_view text) const;

 private:
  std::vector<std::string> terms_;
};

}  // namespace tandem
