// What txt2img and img2img answer.
#pragma once

#include "server/job_service.h"

namespace tandem {

/// What the reply needs of the call's body, which is freed before the job is waited for.
struct A1111Echo {
  /// It takes the pictures out of `body`, unless they are asked for.
  explicit A1111Echo(Json body);

  /// As JSON.
  std::string parameters;
  bool sends_images = true;
  int batch_size = 1;
};

/// The images are sent from their files, so that a batch may be larger than the server's memory.
Reply a1111_reply(History& history, const HttpCall& call, JobService::Outcome outcome, A1111Echo echo);

}  // namespace tandem
