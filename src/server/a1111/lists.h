// The routes by which A1111's clients learn what a server has. A name stands where A1111 would give a path.
#pragma once

#include "server/job_service.h"
#include "server/router.h"

namespace tandem {

void add_a1111_lists(Router& router, const JobService& service);

}  // namespace tandem
