// The jobs of each API key, for reading. It has connections of its own, so that no reader holds up the queue.
#pragma once

#include <memory>
#include <mutex>

#include "jobs/queue/data_layout.h"
#include "jobs/queue/search.h"
#include "jobs/queue/storage_health.h"

namespace tandem {

struct PageQuery {
  int limit = 0;
  std::optional<int64_t> before;
  /// None is all of them.
  std::vector<Status> statuses;
};

/// Which jobs a page has. Their texts are read later, once there is memory for them.
struct Page {
  struct Entry {
    std::string id;
    /// After a search, the indices of the images that match, in order.
    std::vector<int> matches;
  };

  /// Newest first.
  std::vector<Entry> jobs;
  int64_t text_bytes = 0;
  /// The `before` of the next page, if there is one.
  std::optional<int64_t> next;
};

struct StoredImage {
  std::filesystem::path file;
  ImageFormat format = ImageFormat::Png;
  /// In digits.
  std::string seed;
};

/// Thread-safe. An id that no job of `owner` has is an ApiError with the code NotFound.
class History {
 public:
  History(const DataLayout& folder, StorageHealth& health) : folder_(folder), health_(health) {}

  JobSummary summary(const std::string& owner, const std::string& id);
  Job get(const std::string& owner, const std::string& id);
  std::optional<ApiError> error(const std::string& owner, const std::string& id);
  /// A private job has none, here.
  StoredImage image(const std::string& owner, const std::string& id, int64_t index);
  std::filesystem::path file_of(const Job& job, int index) const;

  /// A page of large jobs ends early.
  Page page(const std::string& owner, const PageQuery& query);
  /// The same for the jobs that have an image that matches. None is private. A slow search ends its page early too.
  Page find(const std::string& owner, const Search& search, const PageQuery& query);

 private:
  /// A connection whose reads all see the same state of the queue. It returns to `idle_` when the result is released.
  std::shared_ptr<Database> snapshot();

  const DataLayout& folder_;
  StorageHealth& health_;
  std::mutex mutex_;
  std::vector<Database> idle_;
};

}  // namespace tandem
