// Which type each network computes in and is held in, on the devices at hand.
#pragma once

#include <optional>

#include "engine/hardware/hardware.h"
#include "pipeline/config.h"

namespace tandem {

/// Empty for the default.
std::optional<DType> parse_precision(std::string_view name);

/// `tensors` have their components in front. Throws an InputError if a card lacks what is asked.
Precisions choose_precisions(const TensorMap& tensors, std::optional<DType> asked, const Hardware& hardware);

}  // namespace tandem
