#include "weights/checkpoint/variants.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <regex>

#include "base/config.h"
#include "base/error.h"
#include "base/extensions.h"
#include "base/format.h"
#include "base/text.h"
#include "formats/tensor/tensor_file.h"

namespace tandem {
namespace {

constexpr size_t kMaxName = 255;

/// What is listed for one variant.
struct Variant {
  std::string whole;
  std::string index;
  /// Those that the name of a shard implies.
  std::vector<std::string> shards;
};

/// `format` is "safetensors" or "bin".
std::string stem_of(const Part& part, std::string_view format) {
  if (part.component.find("_encoder") == std::string::npos) return part.folder / "diffusion_pytorch_model";
  return part.folder / (format == "bin" ? "pytorch_model" : "model");
}

/// By variant in lower case.
std::map<std::string, Variant> find_variants(const Listing& listing, const Part& part, std::string_view format) {
  // What follows the stem. Releases of diffusers and transformers have put the variant in each of these places.
  static const std::regex whole(R"((?:\.([\w-]+))?\.(?:safetensors|bin))");
  static const std::regex shard(R"((?:\.([\w-]+))?-(\d{5})-of-(0\d{4})(?:\.([\w-]+))?\.(?:safetensors|bin))");
  static const std::regex index(R"((?:\.([\w-]+))?\.(?:safetensors|bin)(?:\.([\w-]+))?\.index(?:\.([\w-]+))?\.json)");

  const std::string stem = stem_of(part, format);
  std::map<std::string, Variant> variants;
  for (const std::string& file : listing.files) {
    if (!file.starts_with(stem) || file.size() > kMaxName) continue;
    const std::string rest = file.substr(stem.size());
    if (rest.find(formatted(".{}", format)) == std::string::npos) continue;
    if (std::smatch match; std::regex_match(rest, match, shard)) {
      std::vector<std::string>& shards = variants[to_lower(match.str(1) + match.str(4))].shards;
      if (!shards.empty()) continue;
      const size_t place = stem.size() + match.position(2);
      const int count = std::max(1, std::stoi(match.str(3)));
      for (int n = 1; n <= count; ++n) shards.push_back(std::string(file).replace(place, 5, formatted("{:05}", n)));
    } else if (std::regex_match(rest, match, whole)) {
      variants[to_lower(match.str(1))].whole = file;
    } else if (std::regex_match(rest, match, index)) {
      variants[to_lower(match.str(1) + match.str(2) + match.str(3))].index = file;
    }
  }
  return variants;
}

std::vector<std::string> shards_in_index(const Listing& listing, const Part& part, const std::string& file) {
  const std::string source = listing.describe(file);
  const nlohmann::json index = parse_json(listing.read(file), source);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    throw InputError("{} has no weight_map to say which shard holds each tensor; download it again", source);
  }
  std::set<std::string> shards;
  for (const nlohmann::json& value : *map) {
    const std::string name = value.is_string() ? value.get<std::string>() : value.dump();
    if (!has_tensor_extension(name) || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      throw InputError("{} names the shard {}; a shard must be a file of weights beside its index", source,
                       quote(name));
    }
    shards.insert(part.folder / name);
  }
  return {shards.begin(), shards.end()};
}

std::vector<std::string> files_of(const Variant& variant, const Listing& listing, const Part& part) {
  // Saving one file over a sharded model removes the shards, but leaves their index behind.
  if (!variant.whole.empty() && variant.shards.empty()) return {variant.whole};
  return variant.index.empty() ? variant.shards : shards_in_index(listing, part, variant.index);
}

}  // namespace

std::string Listing::read(const std::string& file) const {
  fetch(file);
  return read_text(folder / file, kMaxCheckpointText);
}

std::string plain_weight_file(const Part& part) { return stem_of(part, "safetensors") + ".safetensors"; }

bool has_standard_stem(const std::filesystem::path& file) {
  const std::string name = file.filename();
  const std::string stem = name.substr(0, name.find_first_of(".-"));
  return has_tensor_extension(file) &&
         (stem == "diffusion_pytorch_model" || stem == "pytorch_model" || stem == "model");
}

std::optional<WeightFiles> choose_weights(const Listing& listing, const Part& part, const std::string& wanted) {
  // An index by itself is a leftover, unless it is all that can name the missing shards.
  const auto has_weights = [](const auto& entry) {
    return !entry.second.whole.empty() || !entry.second.shards.empty();
  };
  std::map<std::string, Variant> variants = find_variants(listing, part, "safetensors");
  if (std::ranges::none_of(variants, has_weights)) {
    std::map<std::string, Variant> archives = find_variants(listing, part, "bin");
    if (variants.empty() || std::ranges::any_of(archives, has_weights)) variants = std::move(archives);
  }
  if (std::ranges::any_of(variants, has_weights)) std::erase_if(variants, std::not_fn(has_weights));
  if (variants.empty()) return std::nullopt;

  auto chosen = variants.find(wanted.empty() ? "fp16" : to_lower(wanted));
  if (chosen == variants.end()) chosen = variants.find("");
  if (chosen == variants.end() && wanted.empty() && variants.size() == 1) chosen = variants.begin();
  if (chosen == variants.end()) {
    throw InputError("{} has no {} weights; choose with --variant among: {}", listing.describe(part.folder),
                     wanted.empty() ? "fp16 or plain" : quote(wanted), join(std::views::keys(variants)));
  }
  return WeightFiles{chosen->first, files_of(chosen->second, listing, part)};
}

}  // namespace tandem
