#include "server/job_text.h"

#include <algorithm>

namespace tandem {
namespace {

void reserve_for_jobs(CallBudget& budget, int64_t text_bytes) {
  budget.hold(text_bytes);
  budget.work(kWorkBytesPerTextByte * text_bytes);
}

}  // namespace

std::string job_text(History& history, const HttpCall& call, const std::string& id) {
  reserve_for_jobs(*call.budget, history.summary(call.owner(), id).text_bytes);
  return to_text(to_json(history.get(call.owner(), id)));
}

std::string page_text(History& history, const HttpCall& call, const Page& page, const std::vector<Status>& statuses) {
  reserve_for_jobs(*call.budget, page.text_bytes);
  Json jobs = Json::array();
  for (const auto& [id, matches] : page.jobs) {
    Job job;
    if (!unless_gone([&] { job = history.get(call.owner(), id); })) continue;
    if (!statuses.empty() && std::ranges::count(statuses, job.status) == 0) continue;  // It has moved on.
    const auto differs = [&](const Json& image) {
      return !std::ranges::binary_search(matches, image.at("index").get<int>());
    };
    if (!matches.empty()) std::erase_if(job.images, differs);
    jobs.push_back(to_json(std::move(job)));
  }
  return to_text({{"jobs", std::move(jobs)}, {"next", page.next ? Json(std::to_string(*page.next)) : Json()}});
}

}  // namespace tandem
