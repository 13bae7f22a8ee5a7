#include "cluster/heartbeat.h"

namespace tandem {

Message to_heartbeat(const EngineStatus& status) {
  Message heartbeat{{{"type", "pulse"},
                     {"state", name_of(status.state)},
                     {"error", status.error},
                     {"restarts", status.restarts},
                     {"plan", status.plan},
                     {"devices", Json::array()},
                     {"drawings", Json::array()}}};
  for (const auto& [id, device] : status.devices) {
    heartbeat.head["devices"].push_back({{"facts", device.info},
                                         {"used_bytes", device.used_bytes},
                                         {"available", device.available},
                                         {"busy", device.busy.to_string()}});
  }
  for (const auto& [number, image] : status.running_images) {
    heartbeat.head["drawings"].push_back({{"number", number},
                                          {"job", image.job},
                                          {"position", image.position},
                                          {"devices", image.devices},
                                          {"steps", image.steps},
                                          {"done", image.done},
                                          {"private", image.is_private}});
    heartbeat.blobs.push_back(image.preview);
  }
  return heartbeat;
}

EngineStatus from_heartbeat(const Message& heartbeat) {
  const Json& head = heartbeat.head;
  EngineStatus status{engine_state_named(head.at("state").get<std::string>()), head.at("error"), head.at("restarts"),
                      /*mode=*/"", head.at("plan")};
  for (const Json& device : head.at("devices")) {
    status.devices[device.at("facts").at("id")] = {device.at("facts"), device.at("used_bytes"), device.at("available"),
                                                   decltype(DeviceState::busy)(device.at("busy").get<std::string>())};
  }
  size_t blob = 0;
  for (const Json& image : head.at("drawings")) {
    status.running_images[image.at("number")] = {image.at("job"),    image.at("position"), image.at("devices"),
                                                 image.at("steps"),  image.at("done"),     heartbeat.blobs.at(blob++),
                                                 image.at("private")};
  }
  return status;
}

}  // namespace tandem
