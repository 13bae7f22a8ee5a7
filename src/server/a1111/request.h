// The body of A1111's txt2img and img2img as a submission. request/a1111/fields.h says which fields are obeyed.
#pragma once

#include "server/job_service.h"

namespace tandem {

/// `settings` are those of /sdapi/v1/options, which the body may override. The submission has no client yet.
Submission read_a1111_request(const Json& body, const Json& settings, bool from_image, const JobService& service);

}  // namespace tandem
