// Each API's routes. All that they are given must outlive the router.
#pragma once

#include "server/job_service.h"
#include "server/router.h"

namespace tandem {

/// /api/v1/jobs, /api/v1/plan and /api/v1/parameters
void add_job_routes(Router& router, JobService& service);
/// /api/v1/models/KIND, with thumbnails and trigger words.
void add_model_routes(Router& router, JobService& service);
/// /api/v1/zip
void add_zip_routes(Router& router, Queue& queue);
/// /api/v1/jobs/ID/sheet
void add_sheet_routes(Router& router, Queue& queue);
/// /api/v1/events
void add_event_routes(Router& router, JobService& service, EventLog& event_log);
/// The rest of /api/v1, and /healthz.
void add_status_routes(Router& router, JobService& service, KeyRing& named_keys);
/// /sdapi/v1 and /controlnet
void add_a1111_routes(Router& router, JobService& service);
/// /v1
void add_openai_routes(Router& router, JobService& service, const Auth& auth);
/// The studio and /openapi.json.
void add_static_routes(Router& router);

}  // namespace tandem
