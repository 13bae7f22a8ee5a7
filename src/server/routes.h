// Each API's routes. All that they are given must outlive the router.
#pragma once

#include "server/desk.h"
#include "server/router.h"

namespace tandem {

/// /api/v1/jobs, /api/v1/plan and /api/v1/parameters
void add_job_routes(Router& router, Desk& desk);
/// The rest of /api/v1, and /healthz.
void add_status_routes(Router& router, Desk& desk, Bulletin& bulletin);
/// /sdapi/v1 and /controlnet
void add_a1111_routes(Router& router, Desk& desk);
/// /v1
void add_openai_routes(Router& router, Desk& desk, const Guard& guard);
/// The studio and /openapi.json.
void add_static_routes(Router& router);

}  // namespace tandem
