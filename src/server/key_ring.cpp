#include "server/key_ring.h"

#include <limits>

#include "base/log.h"

namespace tandem {
namespace {

std::string identity_of(const KeyFile& file) {
  try {
    return file.exists() ? File::open(file.path()).identity() : "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

KeyRing::KeyRing(const DataLayout& folder) : file_(folder) {
  file_.read();
  now();
}

std::shared_ptr<const KeyRing::State> KeyRing::now() {
  const std::scoped_lock lock(mutex_);
  std::string identity = identity_of(file_);
  if (identity == identity_ && !state_->is_damaged) return state_;
  if (identity.empty()) log::warn("no named key works: {} has gone", file_.path().string());
  State state{.is_in_use = true};
  try {
    for (const ApiKey& key : file_.read()) {
      if (!key.is_removed()) state.by_hash[key.hash] = key;
      if (key.removed > 0)
        state.removals[key.name] = key.is_removed() ? std::numeric_limits<double>::max() : key.removed;
    }
  } catch (const Error& error) {
    if (!state_->is_damaged) log::warn("no named key works: {}", error.what());
    state.is_damaged = true;
  }
  identity_ = std::move(identity);
  return state_ = std::make_shared<const State>(std::move(state));
}

}  // namespace tandem
