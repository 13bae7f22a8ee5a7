#include "server/key_ring.h"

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
  if (identity == identity_) return state_;
  if (identity.empty()) log::warn("no named key works: {} has gone", file_.path().string());
  State state{.is_in_use = true};
  try {
    for (const ApiKey& key : file_.read()) {
      if (key.is_removed()) {
        state.removed_names.insert(key.name);
      } else {
        state.by_hash[key.hash] = key;
      }
    }
  } catch (const Error& error) {
    if (!state_->is_damaged) log::warn("no named key works: {}", error.what());
    state.is_damaged = true;
  }
  identity_ = std::move(identity);
  return state_ = std::make_shared<const State>(std::move(state));
}

}  // namespace tandem
