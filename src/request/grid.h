// A request that is drawn once for each combination of some options' values.
#pragma once

#include <string>
#include <vector>

#include "request/fields.h"

namespace tandem {

class Grid {
 public:
  struct Axis {
    /// Null where each value replaces the first in the prompts.
    const Field* field = nullptr;
    std::vector<std::string> values;

    /// "steps 20"
    std::string label(size_t index) const;
  };

  /// Throws an InputError for an axis that cannot be read, and past `kMaxGridCells`. The request must outlive it.
  explicit Grid(const Request& request);

  const std::vector<Axis>& axes() const { return axes_; }
  int cells() const;
  /// It has no grid. The first axis changes fastest.
  Request cell(int index) const;

 private:
  const Request& request_;
  std::vector<Axis> axes_;
};

/// Checks the request of every cell.
void check_grid(const Request& request);

}  // namespace tandem
