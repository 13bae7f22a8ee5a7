#include "engine/planning/policy.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "engine/loading/model.h"

namespace tandem {
namespace {

template <class T>
T one_of(const std::map<std::string, T>& choices, std::string_view option, std::string_view value,
         std::string_view others = "") {
  if (const auto found = choices.find(to_lower(trim(value))); found != choices.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& [name, choice] : choices) names.push_back(name);
  throw InputError("{} {}: expected {}{}{}", option, quote(value), others, join(names), suggestion(value, names));
}

}  // namespace

Policy parse_policy(const PlacementOptions& options) {
  Policy policy{.group_size = options.group_size, .no_split = options.no_split};
  if (options.group_size < 0) throw InputError("--group-size {}: it must be at least 1", options.group_size);
  const std::string& map = options.device_map;
  if (!options.mode.empty() && !map.empty())
    throw InputError("--device-map decides the placement, so it cannot go with --mode; drop one");

  std::error_code ignored;
  if (!options.mode.empty()) {
    policy.mode = one_of<Mode>(
        {{"auto", Mode::Auto}, {"replicate", Mode::Replicate}, {"rows", Mode::Rows}, {"shard", Mode::Shard}}, "--mode",
        options.mode);
  } else if (map.find('{') != std::string::npos && !std::filesystem::exists(map, ignored)) {
    policy.map = DeviceMap::parse(map, "--device-map");
  } else if (map.find_first_of("./") != std::string::npos || std::filesystem::is_regular_file(map, ignored)) {
    policy.map = DeviceMap::parse(read_text(map, 4 * kMiB), map);
  } else if (!map.empty()) {
    policy.mode = one_of<Mode>({{"auto", Mode::Auto},
                                {"balanced", Mode::Shard},
                                {"balanced_low_0", Mode::BalancedLow0},
                                {"sequential", Mode::Sequential}},
                               "--device-map", map, "JSON, a file, or one of ");
  }
  if (policy.map) policy.mode = Mode::Map;
  if (policy.map && policy.group_size > 0)
    throw InputError("--group-size cannot go with a map that names its own devices");
  if (!options.balance.empty()) {
    policy.balance = one_of<Balance>({{"least-loaded", Balance::LeastLoaded}, {"round-robin", Balance::RoundRobin}},
                                     "--balance", options.balance);
  } else if (policy.mode != Mode::Auto && (!policy.map || policy.map->groups().empty())) {
    // A map with groups is a saved plan, which shares out images as `auto` did.
    policy.balance = Balance::LeastLoaded;
  }
  return policy;
}

void check_policy(const Policy& policy, const Model& model) {
  if (policy.map) policy.map->check_keys(model.names(), model.spec->family().absent_components());
  if (policy.no_split.empty()) return;
  const auto graph = model.spec->smallest_graph(/*from_image=*/true);
  std::set<std::string> types;
  for (const Module& module : *graph->modules) {
    if (!module.type.empty()) types.emplace(module.type);
  }
  for (const std::string& type : policy.no_split) {
    if (types.contains(type)) continue;
    throw InputError("--no-split {}: expected one of {}{}", quote(type), join(types),
                     suggestion(type, std::vector(types.begin(), types.end())));
  }
}

}  // namespace tandem
