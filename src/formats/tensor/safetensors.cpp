#include "formats/tensor/safetensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/config.h"
#include "base/error.h"
#include "base/format.h"
#include "base/text.h"
#include "formats/tensor/element_type.h"

namespace tandem {
using nlohmann::json;
namespace {

constexpr int64_t kLengthBytes = 8;
/// The format's own limit.
constexpr uint64_t kMaxHeader = 100'000'000;

std::string read_string(const File& file, int64_t offset, int64_t count) {
  std::string text(count, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

[[noreturn]] void refuse_truncated(const File& file, uint64_t needed) {
  throw InputError("{} is truncated: it has {} bytes and needs at least {}; download or copy it again",
                   file.path().string(), file.size(), needed);
}

/// Names the things that commonly end up under a checkpoint's name.
void reject_other_formats(const File& file, std::string_view start) {
  const std::string name = file.path().string();
  if (start.empty()) throw InputError("{} is empty; download or copy it again", name);
  reject_lfs_pointer(file.path(), start);
  if (const std::string text = to_lower(start);
      text.find("<!doctype") != std::string::npos || text.find("<html") != std::string::npos) {
    throw InputError("{} is an HTML page, not a safetensors file; download the file itself, signed in if need be",
                     name);
  }
}

int64_t header_length(const File& file) {
  constexpr int64_t kEnoughToRecognise = 256;
  const std::string start = read_string(file, 0, std::min(file.size(), kEnoughToRecognise));
  if (std::ssize(start) <= kLengthBytes) {
    reject_other_formats(file, start);
    refuse_truncated(file, kLengthBytes + 2);
  }
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  const bool opens_json = start[kLengthBytes] == '{';
  if (!opens_json || length > kMaxHeader) {
    reject_other_formats(file, start);
    if (!opens_json)
      throw InputError("{} is not a safetensors file, a GGUF file or a PyTorch archive", file.path().string());
    throw InputError("{}: its header claims {} bytes, over the limit of 100 MB; the file is damaged",
                     file.path().string(), length);
  }
  if (kLengthBytes + static_cast<int64_t>(length) > file.size()) refuse_truncated(file, kLengthBytes + length);
  return static_cast<int64_t>(length);
}

[[noreturn]] void refuse_tensor(const File& file, std::string_view name, std::string_view reason) {
  throw InputError("{}: tensor {} {}; the file is damaged", file.path().string(), quote(name), reason);
}

/// The list under `key`, if it is one of numbers small enough that adding two cannot overflow.
std::optional<std::vector<int64_t>> counts(const json& entry, const char* key) {
  constexpr uint64_t kMaxCount = std::numeric_limits<int64_t>::max() / 2;
  const auto is_count = [](const json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= kMaxCount; };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) return {};
  return list->get<std::vector<int64_t>>();
}

/// Whether the product of any of the extents fits, even with a zero left out, as it is for a stride.
bool can_be_counted(const std::vector<int64_t>& shape) {
  int64_t product = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product)) return false;
  }
  return product <= std::numeric_limits<int64_t>::max() / int64_t{sizeof(double)};
}

StoredTensor parse_tensor(const std::shared_ptr<const File>& file, std::string_view name, const json& entry,
                          int64_t data_start) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) refuse_tensor(*file, name, "has no dtype");
  const auto shape = counts(entry, "shape");
  if (!shape || !can_be_counted(*shape)) refuse_tensor(*file, name, "has no valid shape");
  const auto range = counts(entry, "data_offsets");
  if (!range || range->size() != 2 || range->front() > range->back()) {
    refuse_tensor(*file, name, "has no valid data_offsets");
  }
  StoredTensor tensor{.file = file,
                      .type = entry["dtype"],
                      .shape = *shape,
                      .offset = data_start + range->front(),
                      .bytes = range->back() - range->front()};

  // The format gains types now and then. An unknown one matters only to whoever needs that tensor.
  const ElementType* type = find_element_type(tensor.type);
  if (type == nullptr || type->name != tensor.type) return tensor;
  tensor.dtype = type->dtype;
  if (const int64_t bytes = tensor.elements() * type->bytes; bytes != tensor.bytes) {
    refuse_tensor(*file, name, formatted("has {} bytes, where its type and shape need {}", tensor.bytes, bytes));
  }
  return tensor;
}

void check_extents(const File& file, const std::map<std::string, StoredTensor>& tensors) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> extents;
  extents.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) extents.emplace_back(tensor.offset, tensor.bytes, name);
  std::ranges::sort(extents);
  int64_t end = 0;
  for (const auto& [offset, bytes, name] : extents) {
    if (offset < end && bytes > 0) refuse_tensor(file, name, "overlaps another");
    end = std::max(end, offset + bytes);
  }
  if (end > file.size()) refuse_truncated(file, end);
}

}  // namespace

TensorFile read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(File::open(path));
  const int64_t length = header_length(*file);
  const json header = parse_json(read_string(*file, kLengthBytes, length), path.string());

  TensorFile result;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      result.tensors.emplace(name, parse_tensor(file, name, entry, kLengthBytes + length));
    } else if (entry.is_object()) {
      for (const auto& [key, value] : entry.items()) {
        result.metadata.emplace(key, value.is_string() ? value.get<std::string>() : value.dump());
      }
    }
  }
  check_extents(*file, result.tensors);
  return result;
}

}  // namespace tandem
