#include "fuzz/targets.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "base/unicode.h"
#include "formats/image/exif.h"
#include "formats/image/image_file.h"
#include "formats/safetensors_bytes.h"
#include "formats/tensor/element_type.h"
#include "formats/tensor/tensor_file.h"
#include "formats/tensor/torch_pickle.h"
#include "formats/tensor/zip_reader.h"
#include "plan/device_map.h"
#include "request/a1111/parameters.h"
#include "request/json.h"
#include "request/prompt.h"
#include "request/prompts_file.h"
#include "support/files.h"
#include "text/subword_tokenizer.h"

namespace tandem::test {
namespace {
using namespace std::string_literals;
using Seeds = std::vector<std::string>;

void require(bool holds, std::string_view claim) {
  if (!holds) throw Error("it is not true that {}", claim);
}

template <class Parse>
auto unless_refused(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// A path that holds these bytes until the next call.
std::filesystem::path in_memory_file(std::string_view bytes) {
  static const Descriptor memory(memfd_create("input", 0));
  static File file = File::edit(formatted("/proc/self/fd/{}", memory.get()));
  file.clear();
  file.write(0, std::as_bytes(std::span(bytes)));
  return file.path();
}

void check_inside(const StoredTensor& tensor, int64_t room) {
  require(std::ranges::all_of(tensor.shape, [](int64_t extent) { return extent >= 0; }), "no extent is negative");
  require(tensor.offset >= 0 && tensor.bytes >= 0 && tensor.elements() >= 0, "no count is negative");
  int64_t reach = tensor.bytes;
  if (const ElementType* type = find_element_type(tensor.type); type != nullptr && type->name == tensor.type) {
    require(tensor.bytes == tensor.elements() * type->bytes, "a tensor's bytes follow from its shape");
    if (!tensor.strides.empty()) reach = type->bytes;
    for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
      require(tensor.strides[axis] >= 0, "no stride is negative");
      reach += (tensor.shape.at(axis) - 1) * tensor.strides[axis] * type->bytes;
    }
  }
  require(tensor.offset + reach <= room, "a tensor lies inside what holds it");
}

void read_last_values(const StoredTensor& tensor) {
  std::array<float, 32> values{};
  const int64_t count = std::min<int64_t>(tensor.elements(), values.size());
  tensor.read(tensor.elements() - count, count, tensor.dtype == DType::I32 ? DType::I32 : DType::F32, values.data());
}

bool accepts_tensor_file(std::string_view bytes) {
  const auto file = unless_refused([&] { return read_tensor_file(in_memory_file(bytes)); });
  if (!file) return false;
  for (const auto& [name, tensor] : file->tensors) {
    check_inside(tensor, std::ssize(bytes));
    if (!tensor.dtype) continue;
    read_last_values(tensor);
    if (tensor.is_rotated_int8()) {
      std::array<int8_t, 16> codes{};
      tensor.read_rotated_row(tensor.shape[0] - 1, tensor.shape[1] - std::ssize(codes), codes);
    }
    if (tensor.shape.size() == 2) read_last_values(tensor.transposed());
    if (!tensor.shape.empty() && tensor.shape[0] > 0) read_last_values(tensor.rows(tensor.shape[0] - 1, 1));
  }
  return true;
}

Seeds safetensors_seeds() {
  return {read_file(data_file("archives/values.safetensors")),
          safetensors_bytes(R"({"__metadata__":{"a":"\u00e8","b":[3]},)"
                            R"("w":{"dtype":"BF16","shape":[2,1],"data_offsets":[1,5]},)"
                            R"("v_pred":{"dtype":"F32","shape":[0,1048576,1048576],"data_offsets":[5,5]},)"
                            R"("new":{"dtype":"F4","shape":[2,1],"data_offsets":[0,1]}})",
                            "01234")};
}

Seeds quantised_seeds(std::initializer_list<const char*> names) {
  Seeds seeds;
  for (const char* name : names) seeds.push_back(read_file(data_file("quantised") / name));
  return seeds;
}

Seeds gguf_seeds() { return quantised_seeds({"blocks.gguf"}); }

Seeds scaled_weight_seeds() {
  return quantised_seeds({"old-fp8.safetensors", "described.safetensors", "header.safetensors"});
}

/// A whole archive, or its pickle alone, which can change in length without breaking a zip around it.
bool accepts_pickle(std::string_view bytes) {
  if (accepts_tensor_file(bytes)) return true;
  const auto found = unless_refused([&] { return find_tensors(Pickle(bytes, "input"), "input"); });
  if (!found) return false;
  for (const auto& [name, view] : found->tensors) check_inside(view.tensor, found->storages.at(view.storage).bytes);
  return !found->tensors.empty();
}

Seeds pickle_seeds() {
  Seeds seeds{read_file(data_file("archives/legacy.ckpt"))};
  for (const char* name : {"archives/zip.ckpt", "archives/zip64.ckpt", "archives/protocol-5.ckpt"}) {
    const File file = File::open(data_file(name));
    const ZipReader zip(file);
    seeds.insert(seeds.end(), {read_file(file.path()), zip.read(zip.find("data.pkl").value(), kMiB)});
  }
  return seeds;
}

void check_prompt(const Prompt& prompt, std::string_view text) {
  std::string words;
  for (const Phrase& phrase : prompt.phrases) {
    require(phrase.is_break == phrase.text.empty(), "a phrase is a break or has text");
    require(std::abs(phrase.weight) <= kMaxPromptWeight, "a weight is within its limit");
    require(is_utf8(phrase.text) || !is_utf8(text), "no character is cut in two");
    words += phrase.text;
  }
  size_t at = 0;
  for (const char byte : words) require((at = text.find(byte, at) + 1) != 0, "the phrases are the prompt's, in order");
  for (const LoraUse& lora : prompt.loras) {
    require(!lora.name.empty() && text.find(lora.name) != text.npos, "a LoRA has a name from the prompt");
    require(std::max(std::abs(lora.scale), std::abs(lora.text_scale.value_or(0))) <= kMaxAdapterScale,
            "a LoRA's scales are within their limit");
  }
}

void check_escaping(std::string_view text) {
  if (text.empty() || text.find("BREAK") != text.npos) return;
  std::string escaped;
  for (const char byte : text) {
    if (std::string_view("()[]\\").find(byte) != std::string_view::npos) escaped += '\\';
    escaped += byte;
  }
  require(parse_phrases(escaped) == std::vector{Phrase{std::string(text)}}, "escaped brackets are plain text");
}

/// As one prompt, and as a file of them.
bool accepts_prompts(std::string_view bytes) {
  if (const auto prompt = unless_refused([&] { return parse_prompt(bytes); })) check_prompt(*prompt, bytes);
  check_escaping(bytes);
  const auto images = unless_refused([&] { return parse_prompts(bytes, "input", {.seed = 1}); });
  if (!images) return false;
  require(!images->empty() && images->size() <= kMaxImages, "the count of images is within its limits");
  const Request& last = images->back();
  require(last.count == 1 && last.seed && is_utf8(last.prompt), "each image has a seed, and a prompt in UTF-8");
  check(last);
  Request again;
  set_fields(again, to_json(last));
  require(again == last, "a request is read back from its JSON");
  return true;
}

Seeds prompt_seeds() {
  return {
      "a (très (tall:1.3)) [中] \\(cat\\) BREAK <lora:ink:0.8> <lyco:oil:te=0.5:unet=-1> <b>\r\n{red} car\n",
      "\xff\xfe(\0a\0)\0\n\0\x3d\xd8\x00\xde"s,
      R"({"prompt": "a \u00e8", "negative": "[b]", "size": "512x768", "steps": 4.0, "guidance": "2.5", "seed": 7})",
      R"({"prompt": "a", "count": 2, "sampler": "DPM++ 2M Karras", "rng": "cuda", "clip_skip": 1, "literal": true})",
      R"({"prompt": "a", "lora": ["b:0.5", {"name": "c", "text_scale": 2}], "embedding": "d.pt:e", "vae": null})",
      R"({"prompt": "a", "image": "b.png", "mask": "c.png", "strength": 0.5, "refiner": "d", "refiner_start": 1})",
      R"({"prompt": "a", "controlnet": {"name": "b", "image": "c", "preprocess": "canny:1,2", "type": "tile"}})",
      R"({"prompt": "a", "ip_adapter": "b", "ip_image": "c", "instantid": "d", "face": "e", "hires_scale": 1.5})"};
}

/// Two components, with one op in each leaf.
Graph small_graph() {
  Graph graph;
  graph.modules = std::make_shared<const std::vector<Module>>(std::vector<Module>{{"unet"},
                                                                                  {"unet.conv_in", "", 0},
                                                                                  {"unet.up_blocks", "", 0},
                                                                                  {"unet.up_blocks.0", "", 2},
                                                                                  {"unet.up_blocks.1", "", 2},
                                                                                  {"vae"},
                                                                                  {"vae.decoder", "", 5}});
  for (const int leaf : {1, 3, 4, 6}) graph.ops.emplace_back().module = leaf;
  return graph;
}

std::string as_python(const DeviceMap::Entries& entries) {
  std::string text = "{";
  for (const auto& [path, target] : entries) {
    const std::string storage = target.storage == WeightTier::Host ? "'cpu'" : "'disk'";
    text += formatted("'{}': {},", path, target.id < 0 ? storage : std::to_string(target.id));
  }
  return text + "}";
}

bool accepts_device_map(std::string_view bytes) {
  static const Graph graph = small_graph();
  constexpr std::array kAvailable = {0, 1, 3};
  const auto map = unless_refused([&] { return DeviceMap::parse(bytes, "input"); });
  const auto group = map ? unless_refused([&] { return map->devices(kAvailable); }) : std::nullopt;
  if (!group) return false;
  require(!group->empty() && std::ranges::includes(kAvailable, *group), "only available devices are used");

  const Placement placement = map->place(graph, *group);
  const DeviceMap described = DeviceMap::parse(as_python(DeviceMap::describe(graph, placement, *group)), "again");
  const Placement again = described.place(graph, *group);
  std::vector<std::string> names;
  for (const Op& op : graph.ops) {
    const Site site = placement.modules.at(op.module);
    const Site other = again.modules.at(op.module);
    require(site.device >= 0 && site.device < std::ssize(*group), "each module is on a device of the group");
    require(site.storage == WeightTier::Checkpoint ? other == site : other.storage == site.storage,
            "a description gives the same placement again");
    names.push_back(graph.path(op) + ".weight");
  }
  described.check_keys(names);
  return unless_refused([&] { return map->check_keys(names), true; }).has_value();
}

Seeds device_map_seeds() {
  return {R"({"": 0, "up_blocks": "cuda:3", "unet.up_blocks.1": "cpu", "unet.conv_in.weight": 1, "decoder": "disk"})",
          "\xef\xbb\xbf device_map = {\r\n 'unet': 'CUDA',  # it's large\r\n 'vae': '1',\r\n}\r\n"};
}

/// As a file, and as the EXIF block that is inside one.
bool accepts_image_metadata(std::string_view bytes) {
  const int orientation = exif_orientation(bytes);
  require(orientation >= 1 && orientation <= 8, "an orientation is one of the eight");
  auto text = unless_refused([&] { return image_parameters(bytes, "input"); }).value_or(exif_comment(bytes));
  if (!text) return false;
  require(is_utf8(*text) && std::ssize(*text) <= kMaxParametersBytes, "parameters are UTF-8, and within their limit");

  if (const auto restored = read_parameters(*text)) {
    require(is_utf8(to_json(restored->request).dump()), "any settings can be read and sent on");
    require(std::ranges::all_of(restored->left_out, is_utf8), "what is left out can be named");
  }

  std::erase(*text, '\0');
  if (trim(*text).empty()) return true;
  require(image_parameters(encode_image({1, 1, {0, 0, 0}}, ImageFormat::Png, *text), "again") == text,
          "parameters are read back from a PNG");
  require(exif_comment(make_exif(*text)) == text, "parameters are read back from EXIF");
  return true;
}

Seeds images_named(std::string_view prefix) {
  Seeds seeds;
  for (const auto& entry : std::filesystem::directory_iterator(data_file("images/files"))) {
    if (entry.path().filename().string().starts_with(prefix)) seeds.push_back(read_file(entry.path()));
  }
  std::ranges::sort(seeds);
  return seeds;
}

Seeds image_metadata_seeds() {
  Seeds seeds = images_named("parameters");
  seeds.push_back(make_exif("très 中 😀"));
  seeds.push_back(make_exif("a\nNegative prompt: b\nSteps: 4, Size: 64x64, Model: \"x, y\", Hires upscale: 2"));
  return seeds;
}

bool accepts_image(std::string_view bytes) {
  const auto decoded = unless_refused([&] { return decode_image(bytes, "input"); });
  if (!decoded) return false;
  const int64_t pixels = int64_t{decoded->image.width} * decoded->image.height;
  require(pixels >= 1 && pixels <= kMaxImagePixels, "an image's size is within its limits");
  require(std::ssize(decoded->image.rgb) == 3 * pixels, "each pixel has a colour");
  require(decoded->alpha.empty() || std::ssize(decoded->alpha) == pixels, "each pixel has alpha, or none has");
  return true;
}

/// As a tokenizer.json, and then as the text that it encodes.
bool accepts_tokenizer(std::string_view bytes) {
  const auto tokenizer = unless_refused([&] { return SubwordTokenizer(bytes, "input"); });
  if (!tokenizer) return false;
  for (const std::string_view text : {bytes, std::string_view("a  ab e\u0301\u4e2d</s> bb")}) {
    for (const int32_t id : unless_refused([&] { return tokenizer->encode(text); }).value_or(std::vector<int32_t>{})) {
      require(id >= 0 && id < tokenizer->size(), "each id is in the vocabulary");
    }
  }
  return true;
}

Seeds tokenizer_seeds() {
  // The charsmap is a trie of two units with no entry, and one replacement.
  return {R"({"added_tokens": [{"id": 4, "content": "</s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled", "precompiled_charsmap": "CAAAAAAAAAAAAAAAYQA="},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581"},
  "model": {"unk_id": 0, "vocab": [["<unk>", 0.0], ["\u2581", -1.5], ["a", -2], ["\u2581a", -3.25]]}})",
          R"({"normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "WhitespaceSplit"}, {"type": "ByteLevel", "use_regex": false}]},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "bb": 3}, "merges": [["b", "b"], "a b"]}})"};
}

constexpr FuzzTarget kTargets[] = {
    {"safetensors", accepts_tensor_file, safetensors_seeds},
    {"gguf", accepts_tensor_file, gguf_seeds},
    {"scaled_weights", accepts_tensor_file, scaled_weight_seeds},
    {"pickle", accepts_pickle, pickle_seeds},
    {"tokenizers", accepts_tokenizer, tokenizer_seeds},
    {"prompts", accepts_prompts, prompt_seeds},
    {"device_maps", accepts_device_map, device_map_seeds},
    {"image_metadata", accepts_image_metadata, image_metadata_seeds},
    {"images", accepts_image, [] { return images_named(""); }},
};

const FuzzTarget* chosen = nullptr;

/// libFuzzer leaves the options that start with two dashes to its target.
void apply_option(std::string_view option) {
  const std::string_view value = option.substr(option.find('=') + 1);
  if (option == "--list") {
    for (const FuzzTarget& target : kTargets) std::puts(std::string(target.name).c_str());
    std::fflush(stdout);
    std::quick_exit(0);
  } else if (option.starts_with("--target=")) {
    chosen = std::ranges::find(kTargets, value, &FuzzTarget::name);
    require(chosen != std::end(kTargets), "--target names one that --list shows");
  } else if (option.starts_with("--seeds=") && chosen != nullptr) {
    int number = 0;
    for (const std::string& seed : chosen->seeds()) write_file(formatted("{}/seed-{}", value, ++number), seed);
  }
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return kTargets; }

// NOLINTBEGIN(readability-identifier-naming): libFuzzer calls these.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  std::ranges::for_each(std::span(*arguments, *count), apply_option);
  require(chosen != nullptr, "--target=NAME is given");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  chosen->accepts({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace tandem::test
