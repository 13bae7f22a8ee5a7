#include "formats/tensor/torch_pickle.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/tensor/element_type.h"

namespace tandem {
namespace {
using Kind = PickleValue::Kind;
using Values = std::span<const PickleValue* const>;

constexpr int kMaxDepth = 32;
constexpr size_t kMaxAxes = 16;
constexpr size_t kMaxStorageKey = 64;
/// Far above any real count, and low enough that products and sums of checked ones cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;
/// A stride of 0 repeats an element, so a tiny file could otherwise ask for any amount of memory.
constexpr int64_t kMaxRepeatedElements = int64_t{1} << 20;
/// Shared values can make exponentially many paths, so the walk has a budget for the paths and the results that it
/// keeps.
constexpr int64_t kBudget = 64 * kMiB;
constexpr int64_t kValueCost = 64;
constexpr int64_t kTensorCost = 512;

Values items_of(const PickleValue& value) { return value.kind == Kind::Sequence ? Values(value.items) : Values(); }

bool is_count(const PickleValue* value) {
  return value->kind == Kind::Integer && value->integer >= 0 && value->integer <= kMaxElements;
}

std::optional<std::vector<int64_t>> counts_of(const PickleValue& value) {
  if (value.kind != Kind::Sequence || value.items.size() > kMaxAxes) return std::nullopt;
  std::vector<int64_t> counts;
  for (const PickleValue* item : value.items) {
    if (!is_count(item)) return std::nullopt;
    counts.push_back(item->integer);
  }
  return counts;
}

struct StorageId {
  std::string_view key;
  const ElementType* type;
  int64_t elements;
};

/// From ("storage", its class, its key, its device, its length). Empty for anything else, and for an unknown class.
std::optional<StorageId> storage_of(const PickleValue& value) {
  if (value.kind != Kind::Reference) return std::nullopt;
  const Values id = items_of(*value.arguments);
  if (id.size() < 5 || id[0]->text != "storage" || id[2]->text.size() > kMaxStorageKey || !is_count(id[4])) {
    return std::nullopt;
  }
  const ElementType* type = find_element_type(id[1]->text == "UntypedStorage" ? "U8" : id[1]->text);
  return type != nullptr ? std::optional(StorageId{id[2]->text, type, id[4]->integer}) : std::nullopt;
}

/// How many elements of its storage lie from a view's first to its last. Empty if that or its size is absurd.
std::optional<int64_t> reach_of(const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  int64_t elements = 1;
  int64_t reach = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    if (elements > kMaxElements / extent || (extent > 1 && strides[axis] > kMaxElements / extent)) return {};
    elements *= extent;
    reach += (extent - 1) * strides[axis];
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  return elements <= std::max(reach, kMaxRepeatedElements) ? std::optional(reach) : std::nullopt;
}

class Walk {
 public:
  Walk(TorchPickle& found, std::string_view source) : found_(found), source_(source) {}

  void visit(const PickleValue& value, const std::string& name, int depth) {
    if (depth > kMaxDepth)
      throw InputError("{}: its contents nest over {} deep, which is the limit", source_, kMaxDepth);
    pay(kValueCost + std::ssize(name) + std::ssize(value.text));
    const auto member = [&](const std::string& key) { return name.empty() ? key : formatted("{}.{}", name, key); };
    if (const auto text = text_of(value)) {
      found_.metadata[name] = *text;
    } else if (value.kind == Kind::Sequence) {
      for (size_t i = 0; i < value.items.size(); ++i) visit(*value.items[i], member(std::to_string(i)), depth + 1);
    } else if (value.kind == Kind::Call && value.items.empty()) {
      visit_call(value.callee->text, items_of(*value.arguments), name, depth);
    } else {
      for (size_t i = 0; i < value.items.size(); i += 2) {
        pay(kValueCost);
        if (const auto key = text_of(*value.items[i])) visit(*value.items[i + 1], member(*key), depth + 1);
      }
    }
  }

 private:
  static std::optional<std::string> text_of(const PickleValue& value) {
    if (value.kind == Kind::Integer) return std::to_string(value.integer);
    return value.kind == Kind::Text ? std::optional<std::string>(value.text) : std::nullopt;
  }

  void pay(int64_t cost) {
    spent_ += cost;
    if (spent_ > kBudget) {
      throw InputError("{}: the list of its contents is over the limit of {}; save the weights alone", source_,
                       format_bytes(kBudget));
    }
  }

  void visit_call(std::string_view function, Values arguments, const std::string& name, int depth) {
    if (function == "_rebuild_from_type_v2" && arguments.size() > 2) {  // A subclass, or a tensor with attributes.
      function = arguments[0]->text;
      arguments = items_of(*arguments[2]);
    }
    if (function.starts_with("_rebuild_parameter") && !arguments.empty()) {
      visit(*arguments[0], name, depth + 1);
    } else if (function.starts_with("_rebuild_tensor")) {
      pay(kTensorCost);
      add_tensor(arguments, function.ends_with("_v3"), name);
    }
  }

  /// From (storage, offset, shape, strides), then two for training, then in the newest form its dtype.
  void add_tensor(Values arguments, bool has_dtype, const std::string& name) {
    const auto refuse = [&](std::string_view reason) {
      throw InputError("{}: tensor {} {}; the file is damaged", source_, quote(name), reason);
    };
    if (arguments.size() < (has_dtype ? 7 : 4)) refuse("is incomplete");
    const auto storage = storage_of(*arguments[0]);
    if (!storage) return;
    const ElementType* type = has_dtype ? find_element_type(arguments[6]->text) : storage->type;
    if (type == nullptr) return;  // An unknown type matters only to whoever needs that tensor.

    const auto shape = counts_of(*arguments[2]);
    const auto strides = counts_of(*arguments[3]);
    const auto reach = shape && strides && shape->size() == strides->size() ? reach_of(*shape, *strides) : std::nullopt;
    if (!reach || !is_count(arguments[1])) refuse("has no valid shape");
    const int64_t offset = *reach > 0 ? arguments[1]->integer * type->bytes : 0;
    if (offset + *reach * type->bytes > found_.storages.find(storage->key)->second.bytes) {
      refuse("reaches past its storage");
    }
    StoredTensor tensor{.type = std::string(type->name), .dtype = type->dtype, .shape = *shape, .offset = offset};
    tensor.bytes = tensor.elements() * type->bytes;
    tensor.set_strides(*strides);
    found_.tensors[name] = {std::string(storage->key), std::move(tensor)};
  }

  TorchPickle& found_;
  std::string_view source_;
  int64_t spent_ = 0;
};

/// The top-level "state_dict", or null if the root itself is the state dict.
const PickleValue* state_dict_in(const PickleValue& root) {
  for (size_t i = 0; root.kind != Kind::Sequence && i < root.items.size(); i += 2) {
    if (root.items[i]->text == "state_dict" && !root.items[i + 1]->items.empty()) return &*root.items[i + 1];
  }
  return nullptr;
}

}  // namespace

TorchPickle find_tensors(const Pickle& pickle, std::string_view source) {
  TorchPickle found;
  for (const PickleValue& value : pickle.values()) {
    if (const auto id = storage_of(value)) {
      found.storages.emplace(id->key, TorchPickle::Storage{id->elements * id->type->bytes, id->elements});
    }
  }
  const PickleValue* weights = state_dict_in(pickle.root());
  Walk(found, source).visit(weights != nullptr ? *weights : pickle.root(), "", 0);
  return found;
}

}  // namespace tandem
