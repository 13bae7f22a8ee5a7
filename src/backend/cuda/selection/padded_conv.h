// The convolutions at a network's two ends have three or four channels, and our kernels move eight at once. So those
// run on copies that are padded with zeros. Left to cuDNN, they would be rounded before their bias is added, and summed
// in another order on each size of card.
#pragma once

#include "backend/cuda/selection/tuner.h"

namespace tandem::cuda {

using ChooseKernel = std::function<Selection(const Call&, const Buffer& workspace, bool is_padded)>;

/// Gives `choose` the call as it is if it needs no padding, is in fp32, has an addend that would need it, or has copies
/// too large for the workspace.
Selection with_padded_channels(const Call& conv, const Buffer& workspace, const ChooseKernel& choose);

}  // namespace tandem::cuda
