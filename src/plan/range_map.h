// A value for every byte of an address space, held as runs.
#pragma once

#include <iterator>
#include <limits>
#include <map>

#include "graph/view.h"

namespace tandem {

template <class T>
class RangeMap {
 public:
  /// Calls `visit(piece, value)` on the runs that tile `range`. It may change the values.
  template <class Visit>
  void each(const ByteRange& range, Visit visit) {
    const auto last = split(range.end);
    for (auto run = split(range.begin); run != last; ++run)
      visit(ByteRange{run->first, std::next(run)->first}, run->second);
  }

  void assign(const ByteRange& range, const T& value) {
    const auto last = split(range.end);
    const auto first = split(range.begin);
    first->second = value;
    runs_.erase(std::next(first), last);
  }

 private:
  auto split(int64_t at) {
    const auto next = runs_.upper_bound(at);
    const auto run = std::prev(next);
    return run->first == at ? run : runs_.emplace_hint(next, at, run->second);
  }

  std::map<int64_t, T> runs_{{std::numeric_limits<int64_t>::min(), T()}};
};

}  // namespace tandem
