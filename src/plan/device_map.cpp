#include "plan/device_map.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/config.h"
#include "base/error.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int64_t kMaxId = 1023;

/// Python's dictionary as JSON: without `name =` in front, comments or a last comma, and with double quotes.
std::string as_json(std::string_view text) {
  std::string json;
  char open_quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (open_quote != 0 ? c == open_quote : c == '\'' || c == '"') {
      open_quote = open_quote != 0 ? '\0' : c;
      json += '"';
    } else if (open_quote == 0 && c == '#') {
      i = std::min(text.find('\n', i), text.size()) - 1;
    } else if (open_quote == 0 && c == '=' && json.find('{') == std::string::npos) {
      json.clear();
    } else {
      if (open_quote == 0 && c == '}' && trim(json).ends_with(',')) json.erase(json.rfind(','));
      json += c;
    }
  }
  return json;
}

std::optional<DeviceMap::Target> parse_target(const nlohmann::json& value) {
  const std::string word = value.is_string() ? to_lower(trim(value.get<std::string>())) : value.dump();
  if (word == "cpu") return DeviceMap::Target{.storage = WeightTier::Host};
  if (word == "disk") return DeviceMap::Target{.storage = WeightTier::Disk};
  const auto id = word == "cuda" ? 0 : parse_device_id(word);
  if (!id || *id < 0 || *id > kMaxId) return std::nullopt;
  return DeviceMap::Target{.id = static_cast<int>(*id)};
}

std::vector<std::vector<int>> parse_groups(const nlohmann::json& lists, const std::string& source) {
  const auto refuse = [&] {
    throw InputError("{}: groups must be lists of devices, each named once, like [[0, 1], [2, 3]]", source);
  };
  if (!lists.is_array() || lists.empty()) refuse();
  std::vector<std::vector<int>> groups;
  std::set<int> seen;
  for (const nlohmann::json& list : lists) {
    if (!list.is_array() || list.empty()) refuse();
    groups.emplace_back();
    for (const nlohmann::json& value : list) {
      const int id = parse_target(value).value_or(DeviceMap::Target()).id;
      if (id < 0 || !seen.insert(id).second) refuse();
      groups.back().push_back(id);
    }
  }
  return groups;
}

Mesh parse_mesh(const nlohmann::json& sizes, const std::string& source) {
  const auto refuse = [&] {
    throw InputError(R"({}: a mesh has cfg (1 or 2), rows and stages, like {{"cfg": 2, "rows": 2}})", source);
  };
  if (!sizes.is_object()) refuse();
  Mesh mesh;
  const std::map<std::string, int*> fields = {{"cfg", &mesh.cfg}, {"rows", &mesh.rows}, {"stages", &mesh.stages}};
  for (const auto& [name, size] : sizes.items()) {
    if (!fields.contains(name) || !size.is_number_integer() || size < 1 || size > (name == "cfg" ? 2 : kMaxId))
      refuse();
    *fields.at(name) = size.get<int>();
  }
  return mesh;
}

std::string_view parent_of(std::string_view path) {
  const size_t dot = path.rfind('.');
  return path.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view component_of(std::string_view path) { return path.substr(0, path.find('.')); }

std::string_view without_component(std::string_view path) {
  return path.substr(std::min(path.size(), component_of(path).size() + 1));
}

std::vector<bool> modules_with_ops(const Graph& graph) {
  std::vector<bool> used(graph.modules->size());
  for (const Op& op : graph.ops) used[op.module] = true;
  return used;
}

}  // namespace

std::optional<int64_t> parse_device_id(std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:";
  return parse_integer(to_lower(text).starts_with(kPrefix) ? text.substr(kPrefix.size()) : text);
}

DeviceMap DeviceMap::parse(std::string_view text, std::string source) {
  const nlohmann::json given = parse_json(as_json(text), source);
  const nlohmann::json& json = given.contains("device_map") ? given.at("device_map") : given;
  if (!json.is_object() || json.empty()) {
    throw InputError(R"({}: expected modules and their devices, like {{"text_encoder": 0, "vae": 1}})", source);
  }
  DeviceMap map;
  for (const auto& [key, value] : json.items()) {
    if (key == kGroupsKey) {
      map.groups_ = parse_groups(value, source);
      continue;
    }
    if (key == kMeshKey) {
      map.mesh_ = parse_mesh(value, source);
      continue;
    }
    const auto target = parse_target(value);
    if (!target) {
      throw InputError("{}: {} goes to {}, which is not a device's index, cuda:N, cpu or disk", source, quote(key),
                       quote(value.is_string() ? value.get<std::string>() : value.dump()));
    }
    map.targets_[key] = *target;
  }
  for (const int id : map.module_devices()) {
    if (map.groups_.empty() || std::ranges::count(map.groups_.front(), id) > 0) continue;
    throw InputError("{}: modules go to device {}, which is not in the first of its groups; drop groups, or add it",
                     source, id);
  }
  if (map.mesh_) {
    const int devices = map.mesh_->devices();
    if (std::ranges::none_of(map.groups_, [&](const auto& group) { return std::ssize(group) == devices; })) {
      throw InputError("{}: its mesh is of {} devices, and none of its groups has that many", source, devices);
    }
    const auto is_elsewhere = [&](const auto& entry) { return entry.second.id != map.groups_.front().front(); };
    if (std::ranges::any_of(map.targets_, is_elsewhere) && std::ssize(map.groups_.front()) == devices) {
      throw InputError("{}: its modules and its mesh both say how the first group works; drop one", source);
    }
  }
  map.source_ = std::move(source);
  return map;
}

void DeviceMap::check_keys(std::span<const std::string> names, std::span<const std::string> absent) const {
  std::set<std::string_view> known = {""};
  for (std::string_view path : names) {
    for (; !path.empty(); path = parent_of(path)) known.insert({path, without_component(path)});
  }
  for (const auto& [key, target] : targets_) {
    if (known.contains(key) || std::ranges::count(absent, component_of(key)) > 0) continue;
    throw InputError("{}: {} matches no module of the model{}", source_, quote(key),
                     suggestion(key, std::vector<std::string>(known.begin(), known.end())));
  }
}

std::set<int> DeviceMap::module_devices() const {
  std::set<int> ids;
  for (const auto& [key, target] : targets_) {
    if (target.id >= 0) ids.insert(target.id);
  }
  return ids;
}

bool DeviceMap::describes(std::span<const int> group) const {
  if (groups_.empty()) return true;
  const bool names_storage = std::ranges::any_of(targets_, [](const auto& entry) { return entry.second.id < 0; });
  return std::ranges::equal(group, groups_.front()) && (is_sharded() || names_storage);
}

std::vector<int> DeviceMap::devices(std::span<const int> available) const {
  std::set<int> ids = module_devices();
  for (const std::vector<int>& group : groups_) {
    for (const int id : group) {
      if (std::ranges::count(available, id) == 0) {
        throw InputError("{}: its groups have device {}, but the devices in use are {}; see `tandem devices`", source_,
                         id, join(available));
      }
      ids.insert(id);
    }
  }
  for (const auto& [key, target] : targets_) {
    if (target.id < 0) continue;
    if (std::ranges::count(available, target.id) == 0) {
      throw InputError("{}: {} goes to device {}, but the devices in use are {}; see `tandem devices`", source_,
                       quote(key), target.id, join(available));
    }
  }
  return ids.empty() ? std::vector{available.front()} : std::vector(ids.begin(), ids.end());
}

// A module's weight and bias stay together, so a key for the weight stands for the module.
const DeviceMap::Target* DeviceMap::match(std::string_view path) const {
  const std::string weight = std::string(path) + ".weight";
  for (path = weight; !path.empty(); path = parent_of(path)) {
    for (const std::string_view key : {path, without_component(path)}) {
      if (const auto found = targets_.find(key); found != targets_.end()) return &found->second;
    }
  }
  return nullptr;
}

Placement DeviceMap::place(const Graph& graph, std::span<const int> group) const {
  const std::vector<Module>& modules = *graph.modules;
  const std::vector<bool> used = modules_with_ops(graph);
  Placement placement{.modules = std::vector<Site>(modules.size(), {.device = -1})};
  std::vector<int> order;
  for (int i = 0; i < std::ssize(modules); ++i) {
    if (!used[i]) continue;
    order.push_back(i);
    if (const Target* target = match(modules[i].path)) {
      const auto index = static_cast<int>(std::ranges::find(group, target->id) - group.begin());
      placement.modules[i] = {target->id < 0 ? -1 : index, target->storage};
    }
  }
  // Modules are numbered in the order that the model runs them. One without a device takes that of the module
  // before it, or else after it: first within its component, and then across components.
  for (const bool across_components : {false, false, true, true}) {
    for (size_t i = 1; i < order.size(); ++i) {
      const bool same_component = component_of(modules[order[i]].path) == component_of(modules[order[i - 1]].path);
      int& device = placement.modules[order[i]].device;
      if (device < 0 && (same_component || across_components)) device = placement.modules[order[i - 1]].device;
    }
    std::ranges::reverse(order);
  }
  for (Site& site : placement.modules) site.device = std::max(site.device, 0);
  return placement;
}

DeviceMap::Entries DeviceMap::describe(const Graph& graph, const Placement& placement, std::span<const int> group) {
  const std::vector<Module>& modules = *graph.modules;
  const std::vector<bool> used = modules_with_ops(graph);
  // Each module takes the target that most of its children have, and is listed only where its parent has another.
  std::vector<std::map<Target, int>> votes(modules.size());
  std::vector<std::optional<Target>> targets(modules.size());
  for (int i = static_cast<int>(modules.size()) - 1; i >= 0; --i) {
    const Site site = placement.modules.empty() ? Site() : placement.modules[i];
    if (used[i]) {
      targets[i] = {site.storage == WeightTier::Checkpoint ? group[site.device] : -1, site.storage};
    } else if (!votes[i].empty()) {
      targets[i] = std::ranges::max_element(votes[i], {}, [](const auto& vote) { return vote.second; })->first;
    }
    if (targets[i] && modules[i].parent >= 0) ++votes[modules[i].parent][*targets[i]];
  }
  Entries entries;
  for (size_t i = 0; i < modules.size(); ++i) {
    const int parent = modules[i].parent;
    if (targets[i] && (parent < 0 || targets[i] != targets[parent])) entries.emplace_back(modules[i].path, *targets[i]);
  }
  return entries;
}

}  // namespace tandem
