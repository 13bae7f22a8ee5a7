// Planning for a batch, whose images may need different plans. The planner itself takes one graph at a time.
// All of it is thread-safe.
#pragma once

#include "engine/hardware/hardware.h"
#include "engine/loading/task.h"
#include "engine/planning/plan_summary.h"

namespace tandem {

/// How the devices would make so many images like this one. Throws DoesNotFit.
Deployment deploy(const Task& task, int images, Hardware& hardware, const Policy& asked);

/// Puts the images of one plan together, and among those the images of the same weights. Only replicas that were
/// asked for take images in the order given.
void sort_by_plan(std::vector<ImageTask>& images, const Policy& policy);

/// If the images need several plans, throws the hardest one's DoesNotFit now, before any has been made.
void check_fit(const std::vector<ImageTask>& batch, Hardware& hardware, const Policy& policy);

PlanSummary plan_batch(const std::vector<ImageTask>& batch, Hardware& hardware, const Policy& policy);

}  // namespace tandem
