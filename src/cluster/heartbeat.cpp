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
  for (const auto& [number, drawing] : status.running_images) {
    heartbeat.head["drawings"].push_back({{"number", number},
                                          {"job", drawing.job},
                                          {"position", drawing.position},
                                          {"devices", drawing.devices},
                                          {"steps", drawing.steps},
                                          {"done", drawing.done},
                                          {"private", drawing.is_private}});
    heartbeat.blobs.push_back(drawing.preview);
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
  for (const Json& drawing : head.at("drawings")) {
    status.running_images[drawing.at("number")] = {
        drawing.at("job"),  drawing.at("position"),     drawing.at("devices"), drawing.at("steps"),
        drawing.at("done"), heartbeat.blobs.at(blob++), drawing.at("private")};
  }
  return status;
}

}  // namespace tandem
