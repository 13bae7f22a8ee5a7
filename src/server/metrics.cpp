#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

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

void Metrics::count(const Job& ended) {
  jobs(*totals_, ended.status).Increment();
  durations(*totals_, "tandem_job_seconds", "From a job's arrival to its end").Observe(*ended.finished - ended.created);
  prometheus::Histogram& images = durations(*totals_, "tandem_image_seconds", "An image's time on its devices");
  for (const Json& image : ended.images) images.Observe(image.at("seconds"));
}

std::string Metrics::text(const EngineStatus& status, int waiting_images) const {
  Registry now;
  const auto gauge = [&](const char* name, const char* help, auto value, const Labels& labels = {}) {
    prometheus::BuildGauge().Name(name).Help(help).Register(now).Add(labels).Set(static_cast<double>(value));
  };
  gauge("tandem_engine_up", "Whether jobs can be served", status.can_serve());
  gauge("tandem_images_waiting", "Images that the engine has not taken", waiting_images);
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
