// Which type each network computes in and is held in, on the devices at hand.
#pragma once

#include <optional>

#include "engine/hardware/hardware.h"
#include "families/families.h"
#include "pipeline/pipeline.h"

namespace tandem {

/// Empty for the default.
std::optional<DType> parse_precision(std::string_view name);

/// `stored` is the type that each component's files have. Throws an InputError if a card lacks what is asked.
Precisions choose_precisions(const AssembledModel& model, std::optional<DType> asked, const Hardware& hardware);

Precision upscaler_precision(std::optional<DType> asked, const Hardware& hardware);

}  // namespace tandem
