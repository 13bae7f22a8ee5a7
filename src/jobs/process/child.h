// A process that this one started, with a channel to it. It knows nothing of what they say.
#pragma once

#include <sys/types.h>

#include "jobs/process/channel.h"

namespace tandem {

class Child {
 public:
  /// Runs this very program with that command line, even once an upgrade has replaced its file.
  explicit Child(const std::vector<std::string>& command);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end({}); }

  Channel& channel() { return *channel_; }

  /// Gives it a while to exit, kills it if it has not, and says how it ended: "it was killed by signal 11".
  std::string end(std::chrono::milliseconds grace);

 private:
  std::optional<int> wait(std::chrono::milliseconds timeout) const;

  pid_t pid_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace tandem
