#include "formats/tensor/pickle.h"

#include <cstring>
#include <map>

#include "base/error.h"

namespace tandem {
namespace {
using Kind = PickleValue::Kind;

/// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinFloat = 'G',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8a,
  Long4 = 0x8b,
  ShortBinUnicode = 0x8c,
  BinUnicode8 = 0x8d,
  BinBytes8 = 0x8e,
  EmptySet = 0x8f,
  AddItems = 0x90,
  FrozenSet = 0x91,
  NewObjEx = 0x92,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
  ByteArray8 = 0x96,
};

}  // namespace

/// No instruction copies a value or makes more than one, so time and memory are linear in their count.
class Pickle::Machine {
 public:
  Machine(Pickle& pickle, std::string_view source) : pickle_(pickle), source_(source) {}

  const PickleValue* run() {
    for (int64_t count = 0; count < kMaxInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(number(1));
      if (opcode == Opcode::Stop) return pop();
      execute(opcode);
    }
    throw InputError("{}: its pickle has over {} instructions, which is the limit; save the weights alone", source_,
                     kMaxInstructions);
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("{}: its pickle {}; the file is damaged, so download or copy it again", source_, reason);
  }

  std::string_view take(uint64_t count) {
    if (count > pickle_.rest_.size()) refuse("is truncated");
    const std::string_view taken = pickle_.rest_.substr(0, count);
    pickle_.rest_.remove_prefix(count);
    return taken;
  }

  uint64_t number(size_t bytes) {
    uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(pickle_.rest_.find('\n'));
    take(1);
    return text;
  }

  void push(PickleValue value) { stack_.push_back(&pickle_.values_.emplace_back(std::move(value))); }

  PickleValue* top() const {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) refuse("takes from an empty stack");
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop(size_t count) {
    std::vector<const PickleValue*> values(count);
    while (count > 0) values[--count] = pop();
    return values;
  }

  std::vector<const PickleValue*> pop_to_mark() {
    if (marks_.empty()) refuse("lacks a mark");
    std::vector<const PickleValue*> values = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return values;
  }

  void push_signed(uint64_t bytes) {
    if (bytes > sizeof(int64_t)) return push_other(bytes);
    const uint64_t unused = 64 - 8 * bytes;
    push_integer(bytes == 0 ? 0 : static_cast<int64_t>(number(bytes) << unused) >> unused);
  }
  void push_integer(int64_t value) { push({.kind = Kind::Integer, .integer = value}); }
  void push_text(uint64_t bytes) { push({.kind = Kind::Text, .text = take(bytes)}); }
  void push_sequence(std::vector<const PickleValue*> items) {
    push({.kind = Kind::Sequence, .items = std::move(items)});
  }
  void push_other(uint64_t bytes) {
    take(bytes);
    push({});
  }
  void push_call(const std::vector<const PickleValue*>& parts) {
    push({.kind = Kind::Call, .callee = parts[0], .arguments = parts[1]});
  }

  void append(const std::vector<const PickleValue*>& items) const {
    if (PickleValue* list = top(); list->kind == Kind::Sequence) {
      list->items.insert(list->items.end(), items.begin(), items.end());
    }
  }

  void set_items(const std::vector<const PickleValue*>& pairs) const {
    if (pairs.size() % 2 != 0) refuse("has a key without a value");
    if (PickleValue* mapping = top(); mapping->kind == Kind::Mapping || mapping->kind == Kind::Call) {
      mapping->items.insert(mapping->items.end(), pairs.begin(), pairs.end());
    }
  }

  void remember(uint64_t key) { memo_[key] = top(); }
  void recall(uint64_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) refuse("refers to a value that it never made");
    stack_.push_back(found->second);
  }

  void execute(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case Proto: take(1); return;
      case Frame: take(8); return;
      case Mark: return marks_.push_back(stack_.size());
      case Pop: case Build: pop(); return;
      case PopMark: pop_to_mark(); return;

      case None: return push_other(0);
      case BinFloat: return push_other(8);
      case ShortBinBytes: return push_other(number(1));
      case BinBytes: return push_other(number(4));
      case BinBytes8: case ByteArray8: return push_other(number(8));
      case NewFalse: case NewTrue: return push_integer(opcode == NewTrue ? 1 : 0);
      case BinInt1: return push_integer(number(1));
      case BinInt2: return push_integer(number(2));
      case BinInt: return push_signed(4);
      case Long1: return push_signed(number(1));
      case Long4: return push_signed(number(4));
      case ShortBinString: case ShortBinUnicode: return push_text(number(1));
      case BinString: case BinUnicode: return push_text(number(4));
      case BinUnicode8: return push_text(number(8));

      case EmptyTuple: case EmptyList: case EmptySet: return push_sequence({});
      case Tuple1: return push_sequence(pop(1));
      case Tuple2: return push_sequence(pop(2));
      case Tuple3: return push_sequence(pop(3));
      case Tuple: case FrozenSet: return push_sequence(pop_to_mark());
      case Append: return append(pop(1));
      case Appends: case AddItems: return append(pop_to_mark());
      case EmptyDict: return push({.kind = Kind::Mapping});
      case SetItem: return set_items(pop(2));
      case SetItems: return set_items(pop_to_mark());

      case Global: line(); return push({.kind = Kind::Global, .text = line()});
      case StackGlobal: return push({.kind = Kind::Global, .text = pop(2).back()->text});
      case Reduce: case NewObj: return push_call(pop(2));
      case NewObjEx: return push_call(pop(3));
      case BinPersId: return push({.kind = Kind::Reference, .arguments = pop()});

      case BinPut: return remember(number(1));
      case LongBinPut: return remember(number(4));
      case Memoize: return remember(memo_.size());
      case BinGet: return recall(number(1));
      case LongBinGet: return recall(number(4));
      default: refuse(formatted("has the unknown instruction {:#04x}", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  Pickle& pickle_;
  std::string_view source_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  /// A tree, since chosen keys could make a hash table quadratic.
  std::map<uint64_t, PickleValue*> memo_;
};

Pickle::Pickle(std::string_view bytes, std::string_view source) : rest_(bytes) { root_ = Machine(*this, source).run(); }

}  // namespace tandem
