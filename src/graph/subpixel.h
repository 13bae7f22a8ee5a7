// A 3x3 convolution of a doubled image sees only 2x2 pixels of the original. Which taps share a pixel depends on the
// output's phase: whether its row and its column are even. So four 2x2 filters do the same in 4/9 of the work.
#pragma once

#include <span>

namespace tandem {

/// Phase 2a + b is that of the rows 2y + a and the columns 2x + b.
constexpr int kPhases = 4;

/// From one output channel's filter [3, 3, in] to its filter [2, 2, in] for a phase.
void fold_filter(std::span<const float> filter, int phase, std::span<float> folded);

}  // namespace tandem
