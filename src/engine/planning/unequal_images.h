// Images that share a plan may differ in their numbers of steps, while the planner takes them all as alike.
#pragma once

#include <span>

#include "engine/loading/task.h"
#include "plan/search/planner.h"

namespace tandem {

/// An image's work in model calls, where decoding counts as one.
int length_of(const Task& task);

/// The first image's task, with the mean model calls of the images that have its plan.
Task mean_task(std::span<const ImageTask> images);

/// Reorders the images that have the last one's weights, if the deployment would then end sooner: replicas take the
/// longest first, and a last wave that shares images among devices gets either the longest or the shortest.
void order_by_length(std::span<ImageTask> images, const Deployment& deployment);

}  // namespace tandem
