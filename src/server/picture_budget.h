// Decoding pictures within a call's budget. A file of a few kilobytes may have 67 million pixels, so its header is read
// first.
#pragma once

#include "formats/image/image_header.h"
#include "jobs/job.h"
#include "server/budget.h"

namespace tandem {

/// Of all the pictures of a job, which the engine holds at once: a photo and its mask at their largest, and as much
/// again as one of them.
constexpr int64_t kMaxJobPixels = 3 * kMaxImagePixels;

/// Each of these refusals is an ApiError with the code TooLarge.
ImageHeader checked_header(std::string_view content, std::string_view name);
void check_job_pixels(int64_t pixels);

/// The memory to decode a picture, and then to make a mask or a smaller picture from it.
int64_t bytes_to_use(const ImageHeader& header);
/// Each takes that much of the budget first.
DecodedImage decode_within(CallBudget& budget, const Attachment& file);
DecodedImage decode_within(CallBudget& budget, const std::filesystem::path& file, int64_t max_bytes,
                           std::string_view name);

/// Throws what the engine would for the request's pictures, which it decodes one at a time.
void check_pictures(Request request, CallBudget& budget);

}  // namespace tandem
