#include "jobs/board.h"

#include <algorithm>

#include "formats/base64.h"

namespace tandem {
namespace {

constexpr double kSecondsBetweenSamples = 0.1;

const Drawing* drawing_on(const EngineStatus& status, int device) {
  for (const auto& [order, drawing] : status.drawings) {
    if (std::ranges::count(drawing.devices, device) > 0) return &drawing;
  }
  return nullptr;
}

}  // namespace

std::string_view name_of(EngineState state) {
  constexpr std::array kNames = {"starting", "ready", "unloaded", "failed"};
  return kNames.at(static_cast<size_t>(state));
}

Json to_json(const EngineStatus& status) {
  Json devices = Json::array();
  for (const auto& [id, device] : status.devices) {
    const Drawing* drawing = drawing_on(status, id);
    devices.emplace_back(device.facts)
        .update({{"used_bytes", device.used_bytes},
                 {"load", device.load()},
                 {"job", drawing != nullptr ? Json(drawing->job) : Json()},
                 {"available", device.available}});
  }
  return {{"state", name_of(status.state)},
          {"error", status.error.empty() ? Json() : Json(status.error)},
          {"devices", std::move(devices)}};
}

EngineStatus Board::read() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

void Board::change(const std::function<void(EngineStatus&)>& edit) {
  const std::scoped_lock lock(mutex_);
  edit(status_);
  bulletin_.publish("devices", to_text(to_json(status_)));
}

void Board::note_steps(int order, int done, std::string_view preview) {
  const std::scoped_lock lock(mutex_);
  Drawing& drawing = status_.drawings.at(order);
  drawing.done = done;
  Json event = {{"id", drawing.job}, {"index", drawing.position}, {"done", done}, {"steps", drawing.steps}};
  if (!preview.empty()) {
    drawing.preview = preview;
    event["preview"] = "data:image/jpeg;base64," + encode_base64(preview);
  }
  bulletin_.publish("progress", to_text(event));
}

void Board::sample() {
  const std::scoped_lock lock(mutex_);
  if (since_sample_.seconds() < kSecondsBetweenSamples) return;
  since_sample_ = {};
  for (auto& [id, device] : status_.devices) (device.busy <<= 1).set(0, drawing_on(status_, id) != nullptr);
}

}  // namespace tandem
