#include "formats/tensor/gguf.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/bytes.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensor/element_type.h"
#include "formats/tensor/gguf_blocks.h"

namespace tandem {
namespace {

/// As for safetensors. A text encoder's vocabulary takes about 6 MB of it.
constexpr int64_t kMaxHeader = 100'000'000;
constexpr int64_t kReadAhead = 64 * kKiB;
constexpr uint64_t kMaxRank = 8;
/// Far more than any file holds, and small enough that its bytes can be counted.
constexpr int64_t kMaxElements = int64_t{1} << 48;
constexpr int64_t kDefaultAlignment = 32;
constexpr std::string_view kOriginalShape = "comfy.gguf.orig_shape.";

/// By ggml's number. The gaps are types that it has withdrawn.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
     "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
     "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
     "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0"});

/// The types of the metadata's values.
enum class ValueType : uint32_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };

class Parser {
 public:
  explicit Parser(const std::shared_ptr<const File>& file)
      : file_(file), size_(file->size()), source_(file->path().string()) {}

  TensorFile run() {
    skip(4);
    if (const auto version = read<uint32_t>(); version != 2 && version != 3) {
      throw InputError("{} is a GGUF file of version {}; Tandem reads little-endian files of versions 2 and 3", source_,
                       version);
    }
    const auto tensors = read<uint64_t>();
    const auto entries = read<uint64_t>();
    for (uint64_t i = 0; i < entries; ++i) read_metadata();
    if (integer("split.count", 1) > 1) {
      throw InputError("{} is one part of a split GGUF file; join the parts with llama-gguf-split --merge", source_);
    }
    for (uint64_t i = 0; i < tensors; ++i) read_tensor();
    place_tensors();
    return std::move(result_);
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("{}: {}; the file is damaged", source_, reason);
  }

  [[noreturn]] void refuse_truncated() const {
    throw InputError("{} is truncated: its {} bytes are fewer than its header calls for; download or copy it again",
                     source_, size_);
  }

  void skip(uint64_t count, uint64_t size = 1) {
    if (count > static_cast<uint64_t>(kMaxHeader - position_) / size) refuse("its header is over the limit of 100 MB");
    position_ += static_cast<int64_t>(count * size);
    if (position_ > size_) refuse_truncated();
  }

  /// Valid until the next call.
  std::string_view read_bytes(uint64_t count) {
    const int64_t begin = position_;
    skip(count);
    if (position_ > window_start_ + std::ssize(window_)) {
      window_start_ = begin;
      window_.resize(std::min(size_, position_ + kReadAhead) - begin);
      file_->read(begin, std::as_writable_bytes(std::span(window_)));
    }
    return std::string_view(window_).substr(begin - window_start_, count);
  }

  template <class T>
  T read() {
    T value{};
    read_bytes(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  std::string read_string() { return std::string(read_bytes(read<uint64_t>())); }

  /// Nothing, and nothing read, for another type.
  std::optional<int64_t> read_integer(ValueType type) {
    switch (type) {
      case ValueType::U8: return read<uint8_t>();
      case ValueType::I8: return read<int8_t>();
      case ValueType::U16: return read<uint16_t>();
      case ValueType::I16: return read<int16_t>();
      case ValueType::U32: return read<uint32_t>();
      case ValueType::I32: return read<int32_t>();
      case ValueType::U64:
      case ValueType::I64: return read<int64_t>();
      default: return std::nullopt;
    }
  }

  void skip_values(ValueType type, uint64_t count) {
    constexpr auto kSizes = std::to_array<uint64_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
    if (type > ValueType::F64 || type == ValueType::Array) refuse("its metadata has a value of an unknown type");
    if (type != ValueType::String) return skip(count, kSizes.at(static_cast<size_t>(type)));
    for (uint64_t i = 0; i < count; ++i) skip(read<uint64_t>());
  }

  void read_array(const std::string& key) {
    const auto type = read<ValueType>();
    const auto count = read<uint64_t>();
    if (!key.starts_with(kOriginalShape)) return skip_values(type, count);
    if (count > kMaxRank) refuse(formatted("{} is not a shape", quote(key)));
    std::vector<int64_t> shape(count);
    for (int64_t& extent : shape) extent = read_integer(type).value_or(-1);
    original_shapes_[key.substr(kOriginalShape.size())] = std::move(shape);
  }

  void read_metadata() {
    const std::string key = read_string();
    const auto type = read<ValueType>();
    if (type == ValueType::String) {
      result_.metadata[key] = read_string();
    } else if (type == ValueType::Array) {
      read_array(key);
    } else if (const std::optional<int64_t> number = read_integer(type)) {
      result_.metadata[key] = std::to_string(*number);
    } else {
      skip_values(type, 1);
    }
  }

  int64_t integer(const std::string& key, int64_t fallback) const {
    const auto found = result_.metadata.find(key);
    return found == result_.metadata.end() ? fallback : parse_integer(found->second).value_or(-1);
  }

  /// Even with a zero left out, as it is for a stride, the product must fit.
  void check_shape(const std::string& name, const std::vector<int64_t>& shape) const {
    int64_t room = kMaxElements;
    for (const int64_t extent : shape) {
      if (extent < 0 || extent > room) refuse(formatted("tensor {} has no valid shape", quote(name)));
      room /= std::max<int64_t>(extent, 1);
    }
  }

  void set_type(const std::string& name, uint32_t number, StoredTensor& tensor) const {
    const bool is_named = number < kTypeNames.size() && !kTypeNames.at(number).empty();
    tensor.type = is_named ? std::string(kTypeNames.at(number)) : std::to_string(number);
    if (const ElementType* element = find_element_type(tensor.type)) {
      tensor.dtype = element->dtype;
      tensor.bytes = tensor.elements() * element->bytes;
      return;
    }
    const BlockType* block = find_block_type(tensor.type);
    if (block == nullptr) {
      throw InputError(
          "{}: {} is quantised with GGUF's type {}, which Tandem does not read; choose a file in Q8_0, Q2_K to Q6_K, "
          "Q4_0 to Q5_1 or IQ4",
          source_, quote(name), tensor.type);
    }
    if (tensor.shape.empty() || tensor.shape.back() % block->values != 0) {
      refuse(formatted("the rows of {} are not whole blocks of {}", quote(name), tensor.type));
    }
    tensor.dtype = DType::F16;
    tensor.bytes = tensor.elements() / block->values * block->bytes;
  }

  void read_tensor() {
    const std::string name = read_string();
    const auto rank = read<uint32_t>();
    if (rank > kMaxRank) refuse(formatted("tensor {} has {} axes", quote(name), rank));
    StoredTensor tensor{.file = file_, .shape = std::vector<int64_t>(rank)};
    for (size_t axis = rank; axis-- > 0;) tensor.shape[axis] = read<int64_t>();
    check_shape(name, tensor.shape);
    set_type(name, read<uint32_t>(), tensor);
    tensor.offset = read<int64_t>();
    if (const auto original = original_shapes_.find(name); original != original_shapes_.end()) {
      check_shape(name, original->second);
      const int64_t elements = tensor.elements();
      tensor.shape = original->second;
      if (tensor.elements() != elements) refuse(formatted("the original shape of {} has another size", quote(name)));
    }
    if (!result_.tensors.emplace(name, std::move(tensor)).second) refuse(formatted("it has {} twice", quote(name)));
  }

  /// Offsets are stored from the start of the data, which follows the header.
  void place_tensors() {
    const int64_t alignment = integer("general.alignment", kDefaultAlignment);
    if (alignment <= 0 || alignment > kMiB || !std::has_single_bit(static_cast<uint64_t>(alignment))) {
      refuse("its general.alignment is not a small power of two");
    }
    const int64_t start = round_up(position_, alignment);
    for (auto& [name, tensor] : result_.tensors) {
      if (tensor.offset < 0) refuse(formatted("tensor {} has no valid offset", quote(name)));
      if (tensor.offset > size_ - start - tensor.bytes) refuse_truncated();
      tensor.offset += start;
      if (const BlockType* block = find_block_type(tensor.type)) {
        tensor.encoding = block_encoding(*block, file_, tensor.offset);
      }
    }
  }

  std::shared_ptr<const File> file_;
  int64_t size_;
  std::string source_;
  int64_t position_ = 0;
  std::string window_;
  int64_t window_start_ = 0;
  std::map<std::string, std::vector<int64_t>> original_shapes_;
  TensorFile result_;
};

}  // namespace

TensorFile read_gguf(const std::shared_ptr<const File>& file) { return Parser(file).run(); }

}  // namespace tandem
