// Takes this machine's folders out of a message that goes to a client, who knows models only by their listed names.
#pragma once

#include "engine/options.h"

namespace tandem {

/// Thread-safe.
class PathRedactor {
 public:
  /// `others` are further folders to hide, such as the server's data.
  explicit PathRedactor(EngineOptions options, std::vector<std::filesystem::path> others = {})
      : options_(std::move(options)), others_(std::move(others)) {}

  std::string operator()(std::string message) const;

 private:
  EngineOptions options_;
  std::vector<std::filesystem::path> others_;
};

}  // namespace tandem
