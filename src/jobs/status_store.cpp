#include "jobs/status_store.h"

#include <algorithm>

#include "base/text.h"
#include "formats/base64.h"

namespace tandem {
namespace {

constexpr double kSecondsBetweenSamples = 0.1;
constexpr std::array<std::string_view, 4> kStates = {"starting", "ready", "unloaded", "failed"};

std::string mode_of(const PlacementOptions& placement) {
  if (!placement.mode.empty()) return to_lower(trim(placement.mode));
  const std::string map = to_lower(trim(placement.device_map));
  return map.empty() || map == "auto" ? "auto" : map == "balanced" ? "shard" : "map";
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

const RunningImage* EngineStatus::image_on(int device) const {
  for (const auto& [order, drawing] : running_images) {
    if (std::ranges::count(drawing.devices, device) > 0) return &drawing;
  }
  return nullptr;
}

std::string_view name_of(EngineState state) { return kStates.at(static_cast<size_t>(state)); }

EngineState engine_state_named(std::string_view name) {
  const auto* found = std::ranges::find(kStates, name);
  return found == kStates.end() ? EngineState::Failed : static_cast<EngineState>(found - kStates.begin());
}

Json to_json(const EngineStatus& status, std::string_view viewer) {
  Json devices = Json::array();
  for (const auto& [id, device] : status.devices) {
    const RunningImage* drawing = status.image_on(id);
    const bool is_own = drawing != nullptr && !viewer.empty() && drawing->owner == viewer;
    devices.emplace_back(device.info)
        .update({{"used_bytes", device.used_bytes},
                 {"load", device.load()},
                 {"job", is_own ? Json(drawing->job) : Json()},
                 {"progress", drawing != nullptr ? Json(1.0 * drawing->done / std::max(drawing->steps, 1)) : Json()},
                 {"available", device.available}});
  }
  Json workers = Json::array();
  for (const WorkerState& worker : status.workers)
    workers.push_back({{"name", worker.name}, {"state", name_of(worker.state)}, {"error", text_or_null(worker.error)}});
  return {{"state", name_of(status.state)},
          {"error", text_or_null(status.error)},
          {"devices", std::move(devices)},
          {"workers", std::move(workers)}};
}

StatusStore::StatusStore(EventLog& event_log, const PlacementOptions& placement)
    : event_log_(event_log), status_{.mode = mode_of(placement)} {}

EngineStatus StatusStore::read() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

void StatusStore::change(const std::function<void(EngineStatus&)>& edit) {
  const std::scoped_lock lock(mutex_);
  edit(status_);
  std::map<std::string, std::string> by_key;
  for (const auto& [order, image] : status_.running_images)
    by_key[image.owner] = to_text(to_json(status_, image.owner));
  event_log_.publish_to_all("devices", to_text(to_json(status_, "")), std::move(by_key));
}

void StatusStore::note_steps(int order, int done, std::string_view preview) {
  const std::scoped_lock lock(mutex_);
  RunningImage& drawing = status_.running_images.at(order);
  drawing.done = done;
  Json event = {{"id", drawing.job}, {"index", drawing.position}, {"done", done}, {"steps", drawing.steps}};
  if (!preview.empty()) drawing.preview = preview;
  if (!preview.empty() && !drawing.is_private) event["preview"] = "data:image/jpeg;base64," + encode_base64(preview);
  event_log_.publish(drawing.owner, "progress", to_text(event));
}

void StatusStore::sample() {
  const std::scoped_lock lock(mutex_);
  if (since_sample_.seconds() < kSecondsBetweenSamples) return;
  since_sample_ = {};
  for (auto& [id, device] : status_.devices) (device.busy <<= 1).set(0, status_.image_on(id) != nullptr);
}

}  // namespace tandem
