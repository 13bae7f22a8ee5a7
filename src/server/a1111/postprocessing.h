// A1111's upscalers and its routes for extras, and the extension ADetailer.
#pragma once

#include "server/job_service.h"

namespace tandem {

/// Empty for "Latent". `key` is for errors.
std::string read_upscaler(const std::string& name, std::string_view key);

/// From the script's `args`.
void read_adetailer(const Json& arguments, Submission& submission);

/// extra-single-image
Reply enlarge_image(JobService& service, HttpCall& call);

}  // namespace tandem
