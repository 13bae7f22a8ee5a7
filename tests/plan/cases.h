// A question for the planner about full-size SDXL on imagined cards. Its times are predictions, so they repeat exactly.
#pragma once

#include "base/format.h"
#include "plan/known_cards.h"
#include "plan/search/planner.h"
#include "support/sdxl.h"

namespace tandem::test {

struct Case {
  std::string hardware;
  int images = 1;
  Size size = {1024, 1024};
  Policy policy;
  HostProfile host = {64 * kGiB};
  std::optional<Size> draft;
  std::optional<Rates> rates;
  int cfg_branches = 2;
  /// In the place of `rates`, for each device.
  std::vector<Rates> own_rates;

  std::variant<Deployment, Infeasible> choose() const {
    const std::array graphs = {sdxl_graph(size, false, draft, cfg_branches),
                               sdxl_graph(size, true, draft, cfg_branches)};
    const Workload work{[&](bool split) -> const Graph& { return graphs.at(split ? 1 : 0); }, cfg_branches,
                        std::vector(draft ? 2 : 1, 30), images};
    std::vector<DeviceProfile> devices = parse_hardware(hardware);
    for (DeviceProfile& device : devices) device.rates = rates.value_or(device.rates);
    for (size_t i = 0; i < own_rates.size(); ++i) devices.at(i).rates = own_rates[i];
    return choose_plan(work, devices, host, policy);
  }
  Deployment plan() const { return std::get<Deployment>(choose()); }
  Group group() const { return plan().waves.at(0).groups.at(0); }
  double speedup() const { return images * Case{"24GiB", 1, size}.plan().seconds() / plan().seconds(); }
};

}  // namespace tandem::test
