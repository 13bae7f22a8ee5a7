#include "formats/tensor/torch_archive.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/tensor/torch_pickle.h"
#include "formats/tensor/zip_reader.h"

namespace tandem {
namespace {

constexpr int64_t kMaxPickle = 32 * kMiB;

using StorageOffsets = std::map<std::string, int64_t, std::less<>>;

TensorFile place(TorchPickle found, const std::shared_ptr<const File>& file, const StorageOffsets& offsets) {
  if (found.tensors.empty()) {
    throw InputError("{} holds no tensors that can be read without running its code; save the model's state_dict()",
                     file->path().string());
  }
  TensorFile result{.metadata = std::move(found.metadata)};
  for (auto& [name, view] : found.tensors) {
    const auto offset = offsets.find(view.storage);
    if (offset == offsets.end()) {
      throw InputError("{}: tensor {} has no storage; the file is damaged", file->path().string(), quote(name));
    }
    view.tensor.file = file;
    view.tensor.offset += offset->second;
    result.tensors.emplace(name, std::move(view.tensor));
  }
  return result;
}

}  // namespace

TensorFile read_torch_zip(const std::shared_ptr<const File>& file) {
  const std::string source = file->path();
  const ZipReader zip(*file);
  const auto index = zip.find("data.pkl");
  if (!index) throw InputError("{} is a zip archive, but not one that PyTorch saved; unpack it first", source);
  if (const auto order = zip.find("byteorder"); order && zip.read(*order, kKiB) == "big") {
    throw InputError("{} was saved on a big-endian machine; load it in PyTorch here and save it again", source);
  }
  const std::string bytes = zip.read(*index, kMaxPickle);
  TorchPickle found = find_tensors(Pickle(bytes, source), source);

  const std::string folder = index->substr(0, index->rfind('.')) + "/";
  StorageOffsets offsets;
  for (const auto& [name, view] : found.tensors) {
    if (offsets.contains(view.storage)) continue;
    offsets[view.storage] = zip.locate(folder + view.storage, found.storages.at(view.storage).bytes);
  }
  return place(std::move(found), file, offsets);
}

TensorFile read_torch_legacy(const std::shared_ptr<const File>& file) {
  const std::string source = file->path();
  std::string start(std::min(file->size(), kMaxPickle), '\0');
  file->read(0, std::as_writable_bytes(std::span(start)));

  constexpr std::string_view kMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr size_t kFirstPickleBytes = 32;
  if (start.substr(0, kFirstPickleBytes).find(kMagic) == std::string::npos) {
    throw InputError("{} is a pickle, but not one that PyTorch saved; save its tensors with torch.save", source);
  }
  std::string_view rest = start;
  constexpr int kPreamble = 3;  // The magic number, a version and the sizes of C's integers.
  for (int i = 0; i < kPreamble; ++i) rest = Pickle(rest, source).rest();
  const Pickle contents(rest, source);
  TorchPickle found = find_tensors(contents, source);

  const Pickle keys(contents.rest(), source);
  const int64_t size = file->size();
  int64_t end = std::ssize(start) - std::ssize(keys.rest());
  StorageOffsets offsets;
  for (const PickleValue* key : keys.root().items) {
    const auto storage = found.storages.find(key->text);
    if (storage == found.storages.end()) {
      throw InputError("{}: storage {} is of no type that Tandem knows; save the weights alone", source,
                       quote(key->text));
    }
    int64_t elements = 0;  // Each storage opens with its length.
    const int64_t begin = end + static_cast<int64_t>(sizeof(elements));
    if (begin + storage->second.bytes > size) throw InputError("{} is truncated; download or copy it again", source);
    file->read(end, std::as_writable_bytes(std::span(&elements, 1)));
    if (elements != storage->second.elements) {
      throw InputError("{}: storage {} has {} elements, where {} are needed; the file is damaged", source,
                       quote(key->text), elements, storage->second.elements);
    }
    offsets[storage->first] = begin;
    end = begin + storage->second.bytes;
  }
  return place(std::move(found), file, offsets);
}

}  // namespace tandem
