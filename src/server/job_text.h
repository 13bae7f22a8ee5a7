// Stored jobs as JSON text, within a call's budget. A job of 256 images with long prompts is megabytes.
#pragma once

#include "jobs/queue/history.h"
#include "server/http.h"

namespace tandem {

/// The rows, their tree, and a text that doubles as it grows.
constexpr int64_t kWorkBytesPerTextByte = 6;

/// One of the caller's own.
std::string job_text(History& history, const HttpCall& call, const std::string& id);
/// {"jobs": [...], "next": ...}
std::string page_text(History& history, const HttpCall& call, const Page& page, const std::vector<Status>& statuses);

}  // namespace tandem
