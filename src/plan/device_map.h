// accelerate's device_map: module names to devices, where the longest dotted prefix wins.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plan/placement.h"

namespace tandem {

/// "1" or "cuda:1"
std::optional<int64_t> parse_device_id(std::string_view text);

class DeviceMap {
 public:
  /// A device's id, or a place of storage: those layers still compute on a neighbour's device.
  struct Target {
    int id = -1;
    WeightTier storage = WeightTier::Checkpoint;

    auto operator<=>(const Target&) const = default;
  };
  using Entries = std::vector<std::pair<std::string, Target>>;

  /// Beside the modules, a map may have this key, with lists of devices that each work on the same images. The modules
  /// then describe the first group, and the planner lays out any that they do not.
  static constexpr std::string_view kGroupsKey = "groups";
  /// With groups, it may also name the mesh of those that have the mesh's number of devices.
  static constexpr std::string_view kMeshKey = "mesh";

  /// Reads JSON, a dictionary as Python writes it, or a whole saved plan. `source` names it in errors.
  static DeviceMap parse(std::string_view text, std::string source);

  /// Throws an InputError, with a suggestion, for a key that matches none of these tensors or modules. Keys
  /// under an `absent` component pass: it is an adapter that only some requests have.
  void check_keys(std::span<const std::string> names, std::span<const std::string> absent = {}) const;
  /// The ids of the devices that it names, in order. Each must be one of `available`.
  std::vector<int> devices(std::span<const int> available) const;
  /// Empty where it has none.
  const std::vector<std::vector<int>>& groups() const { return groups_; }
  const std::optional<Mesh>& mesh() const { return mesh_; }
  /// Whether its modules say how this group shares them. With groups, a map of one device leaves that to the planner.
  bool describes(std::span<const int> group) const;
  /// Whether its modules are on several devices.
  bool is_sharded() const { return module_devices().size() > 1; }
  /// `group` has the ids of the plan's devices. A module that no key covers goes beside the one before it.
  Placement place(const Graph& graph, std::span<const int> group) const;

  /// Entries, each naming its component, that give this placement again.
  static Entries describe(const Graph& graph, const Placement& placement, std::span<const int> group);

 private:
  std::set<int> module_devices() const;
  const Target* match(std::string_view path) const;

  std::string source_;
  std::map<std::string, Target, std::less<>> targets_;
  std::vector<std::vector<int>> groups_;
  std::optional<Mesh> mesh_;
};

}  // namespace tandem
