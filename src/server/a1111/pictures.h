// The pictures of A1111's API: img2img's own with its mask, and those of ControlNet units.
#pragma once

#include "server/job_service.h"

namespace tandem {

/// The memory that the two functions below take for this body, beside copies of its text. Throws an ApiError if its
/// pictures pass a job's limit.
int64_t work_for_a1111_pictures(const Json& body, bool from_image);

/// Sets the image, the strength and the mask, after the size. Returns the size of the photo that control images lie
/// over, where only a part of it is drawn.
std::optional<Size> read_a1111_image(const Json& body, Request& request);

/// Adds a ControlNet or an IP-Adapter, if the unit is on.
void read_controlnet_unit(const Json& unit, const JobService& service, std::optional<Size> photo,
                          Submission& submission);

}  // namespace tandem
