// Gives one object for each key for as long as anyone holds it, and itself holds the latest few. Not thread-safe.
#pragma once

#include <memory>

#include "base/lru_cache.h"

namespace tandem {

template <class Key, class T>
class SharedCache {
 public:
  explicit SharedCache(size_t kept) : kept_(kept), latest_(kept) {}

  /// `make` returns a shared_ptr.
  template <class Make>
  std::shared_ptr<T> get(const Key& key, const Make& make) {
    const auto find_or_make = [&] {
      std::erase_if(alive_, [](const auto& entry) { return entry.second.expired(); });
      std::shared_ptr<T> object = alive_[key].lock();
      if (!object) object = make();
      alive_[key] = object;
      return object;
    };
    return kept_ == 0 ? find_or_make() : latest_.get(key, find_or_make);
  }

 private:
  size_t kept_;
  LruCache<Key, std::shared_ptr<T>> latest_;
  std::map<Key, std::weak_ptr<T>> alive_;
};

}  // namespace tandem
