#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/log.h"

namespace tandem {
namespace {

using prometheus::Labels;
using prometheus::Registry;

prometheus::Counter& counter(Registry& registry, const char* name, const char* help, const Labels& labels = {}) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

prometheus::Histogram& durations(Registry& registry, const char* name, const char* help) {
  const prometheus::Histogram::BucketBoundaries seconds = {0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 1800};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
}

prometheus::Counter& jobs(Registry& registry, Status status) {
  return counter(registry, "tandem_jobs_total", "Jobs that have ended", {{"status", std::string(name_of(status))}});
}

}  // namespace

Metrics::Metrics() : totals_(std::make_shared<Registry>()) {
  for (const Status status : {Status::Done, Status::Failed, Status::Cancelled}) jobs(*totals_, status);
}

void Metrics::count_image(const std::string& key, double seconds) {
  durations(*totals_, "tandem_image_seconds", "An image's time on its devices").Observe(seconds);
  counter(*totals_, "tandem_key_images_total", "Images made for a key", {{"key", key}}).Increment();
  count_seconds(key, seconds);
}

void Metrics::count_seconds(const std::string& key, double seconds) {
  counter(*totals_, "tandem_key_image_seconds_total", "Time on devices of a key's images, also unfinished ones",
          {{"key", key}})
      .Increment(seconds);
}

void Metrics::count_job(const JobSummary& ended) {
  jobs(*totals_, ended.status).Increment();
  durations(*totals_, "tandem_job_seconds", "From a job's arrival to its end").Observe(*ended.finished - ended.created);
  const Labels labels = {{"key", ended.owner}, {"status", std::string(name_of(ended.status))}};
  counter(*totals_, "tandem_key_jobs_total", "A key's jobs that have ended", labels).Increment();
}

std::string Metrics::text(const EngineStatus& status, Queue& queue) const {
  Registry now;
  const auto gauge = [&](const char* name, const char* help, auto value, const Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(now).Add(labels).Set(static_cast<double>(value));
  };
  gauge("tandem_engine_up", "Whether jobs can be served", status.can_serve());
  try {
    gauge("tandem_images_waiting", "Images that the engine has not taken", queue.waiting());
    for (const auto& [key, images] : queue.images_by_key())
      gauge("tandem_key_images_queued", "A key's images that wait or are being made", images, {{"key", key}});
  } catch (const ApiError& fault) {
    log::debug("{}", fault.what());  // The next gauge says so.
  }
  gauge("tandem_storage_up", "Whether the data folder can be read and written", queue.health().is_sound());
  gauge("tandem_images_running", "Images that devices are making", status.running_images.size());
  gauge("tandem_workers", "Workers that have joined", status.workers.size());
  counter(now, "tandem_engine_restarts_total", "Times that the engine died").Increment(status.restarts);
  for (const auto& [id, device] : status.devices) {
    Labels labels = {{"device", device.info.at("id").dump()}};
    if (device.info.contains("worker")) labels["worker"] = device.info.at("worker");
    gauge("tandem_device_up", "Whether it passed its last probe", device.available, labels);
    gauge("tandem_device_load", "The share of the last ten seconds that it spent on images", device.load(), labels);
    gauge("tandem_device_used_bytes", "Its memory under the latest plan", device.used_bytes, labels);
  }
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(totals_->Collect()) + serializer.Serialize(now.Collect());
}

}  // namespace tandem
