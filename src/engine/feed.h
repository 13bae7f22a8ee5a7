// Where a serving engine gets its work. The order of images, and so fairness, is the feed's business.
#pragma once

#include <optional>
#include <vector>

#include "engine/options.h"
#include "request/request.h"

namespace tandem {

struct Order {
  /// No two images in hand may have the same.
  int index = 0;
  /// For one image, as from `expand`.
  Request request;
  bool previews = false;
  ResolvedFiles files;
};

/// Its functions are called about a hundred times a second, on the thread that called the engine, and must not block.
/// They may call the engine's `plan` and `set_placement`.
class Feed {
 public:
  virtual ~Feed() = default;

  /// The next image. The engine keeps one in hand beyond those that it is making, so that no device waits for it.
  virtual std::optional<Order> take() = 0;
  /// How many more there are to take. With few, idle devices join in on one image.
  virtual int waiting() = 0;
  /// The images to give up since it was last asked. One that is nearly done may still come.
  virtual std::vector<int> cancelled() = 0;
  /// Whether to take no more, and to return once those in hand have ended.
  virtual bool closed() = 0;
};

}  // namespace tandem
