#include <iostream>

#include "base/format.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "engine/hardware/hardware.h"

namespace tandem::cli {

void devices(const Arguments& arguments) {
  const Hardware hardware(arguments.engine.hardware);
  const bool plain_cpu = !hardware.devices().front().is_gpu && arguments.engine.hardware.slices.empty();
  Json list = Json::array();
  std::string table = formatted("{:<8}{:<12}{:>11}{:>11}  {}\n", "Device", "nvidia-smi", "Total", "Free", "Name");
  for (const DeviceInfo& device : hardware.devices()) {
    const auto& index = device.nvidia_smi_index;
    list.push_back({{"id", device.id},
                    {"name", device.name},
                    {"kind", device.is_gpu ? "cuda" : "cpu"},
                    {"nvidia_smi_index", index ? Json(*index) : Json()},
                    {"total_bytes", device.total_bytes},
                    {"free_bytes", device.free_bytes}});
    table += formatted("{:<8}{:<12}{:>11}{:>11}  {}{}\n", plain_cpu ? "cpu" : std::to_string(device.id),
                       index ? std::to_string(*index) : "-", format_bytes(device.total_bytes),
                       format_bytes(device.free_bytes), device.name, device.drives_display ? ", drives a display" : "");
  }
  std::cout << (arguments.json ? to_text({{"devices", list}}) : table);
}

}  // namespace tandem::cli
