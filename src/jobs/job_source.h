// Where a supervised engine gets its images, and where it says what became of them: the server's own queue, or a
// worker's share of a cluster's.
#pragma once

#include "engine/options.h"
#include "jobs/job.h"

namespace tandem {

/// The right to make one image.
struct Lease {
  std::string job;
  int position = 0;
  /// An earlier attempt did not end. It must now be made alone, so that a crash can be attributed to it.
  bool run_alone = false;
  /// What the source calls this attempt, if it needs a name for it.
  std::string id;
  std::string client;
  bool is_private = false;
  /// The name of the job's key. A cluster's workers are not told it.
  std::string owner;
};

struct LeasedImage {
  Lease lease;
  /// For one image, with the content of its attachments.
  Request request;
  ImageEncoding encoding;
  ResolvedFiles files;
};

/// Thread-safe. What is said of an image that is no longer wanted may be ignored.
class JobSource {
 public:
  virtual ~JobSource() = default;

  /// The next image. An image that is being retried is given only to a caller that is `idle`, and nothing overtakes it.
  virtual std::optional<LeasedImage> claim(bool idle) = 0;
  virtual void begin(const Lease& lease) = 0;
  virtual void complete(const Lease& lease, std::string_view content, Json details) = 0;
  virtual void fail(const Lease& lease, const ApiError& fault) = 0;
  virtual void report_crash(const Lease& lease, std::string_view how) = 0;

  virtual bool is_wanted(const Lease& lease) = 0;
  /// Images that have not been claimed.
  virtual int waiting() = 0;
  /// Grows with every change.
  virtual int64_t revision() const = 0;
};

}  // namespace tandem
