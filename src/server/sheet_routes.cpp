#include "server/job_text.h"
#include "server/picture_budget.h"
#include "server/routes.h"
#include "vision/grid_sheet.h"

namespace tandem {
namespace {

constexpr int kSheetSide = 4096;
constexpr int kSheetQuality = 92;
/// The reduced pictures, and at the end the sheet and its file.
constexpr int64_t kSheetBytes = int64_t{3} * kSheetSide * kSheetSide;

Reply sheet(Queue& queue, const HttpCall& call) {
  const std::shared_ptr<void> hold = queue.hold(call.captures[0]);
  History& history = queue.history();
  const JobSummary summary = history.summary(call.owner(), call.captures[0]);
  call.budget->hold(kSheetBytes);
  call.budget->work(kWorkBytesPerTextByte * summary.text_bytes);
  Job job = history.get(call.owner(), summary.id);
  if (job.is_private || !job.request.contains("grid") || job.images.empty()) {
    throw ApiError(ErrorCode::NotFound, "job {} has no sheet: it is no grid, or has made no picture", job.id);
  }
  const Request request = request_from(job.request, [](size_t) { return ""; });
  std::vector<int> made;
  for (const Json& image : std::exchange(job.images, {})) made.push_back(image.at("index"));
  GridSheet sheet(Grid(request), kSheetSide);
  for (const int index : made) {
    if (call.is_abandoned()) throw ApiError(ErrorCode::Unavailable, "the caller has gone");
    sheet.add(index,
              decode_within(*call.budget, history.file_of(job, index), kMaxResultFileBytes, "a stored image").image);
  }
  call.budget->work(2 * kSheetBytes);
  return {200, "image/jpeg", encode_image(sheet.draw(), ImageFormat::Jpeg, "", kSheetQuality)};
}

}  // namespace

void add_sheet_routes(Router& router, Queue& queue) {
  router.get("/api/v1/jobs/{}/sheet", [&](const HttpCall& call) { return sheet(queue, call); });
}

}  // namespace tandem
