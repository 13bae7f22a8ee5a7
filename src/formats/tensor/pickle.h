// Python's pickle format, read as plain data. Nothing is imported or called: a name stays a name, and a call is only
// a record of what would have been called. It knows nothing of PyTorch.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace tandem {

/// Values may be shared, and may contain themselves.
struct PickleValue {
  /// `Other` is what no reader needs, such as None and floats. `Reference` is Python's persistent id.
  enum class Kind : uint8_t { Other, Integer, Text, Sequence, Mapping, Global, Call, Reference };

  Kind kind = Kind::Other;
  int64_t integer = 0;
  /// A Text's content, or a Global's name without its module.
  std::string_view text;
  /// What a Call calls. Never null for one.
  const PickleValue* callee = nullptr;
  /// A Call's arguments or a Reference's id. Never null for those.
  const PickleValue* arguments = nullptr;
  /// A Sequence's items. For a Mapping, and a Call that makes one, keys and values by turns.
  std::vector<const PickleValue*> items;
};

/// Its texts point into the bytes that it was read from.
class Pickle {
 public:
  static constexpr int64_t kMaxInstructions = 2'000'000;

  /// Reads the first pickle in `bytes`, of protocol 2 to 5. Any fault is an InputError that names `source`.
  Pickle(std::string_view bytes, std::string_view source);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  /// Every value that was made, whether or not the root leads to it.
  const std::deque<PickleValue>& values() const { return values_; }
  /// The bytes after its end.
  std::string_view rest() const { return rest_; }

 private:
  class Machine;

  std::deque<PickleValue> values_;
  const PickleValue* root_ = nullptr;
  std::string_view rest_;
};

}  // namespace tandem
