#include <algorithm>
#include <iostream>

#include "base/format.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/json.h"
#include "cli/run_batch.h"

namespace tandem::cli {
namespace {

constexpr int kBatch = 5;

struct Row {
  std::string name;
  std::vector<int> devices;
  bool fits = false;
  double one_seconds = 0;
  double batch_seconds = 0;
  int64_t peak_bytes = 0;
  std::optional<Size> largest;
};

Row measure(std::string name, const EngineOptions& options, Request request) {
  log::info("Measuring {}.", name);
  ProgressBar bar;
  Engine engine(bar.showing_downloads(options));
  Row row{.name = std::move(name), .devices = engine.hardware().ids()};
  request.count = 1;
  row.largest = engine.largest_square(request);
  try {
    // The first run of each compiles its plans, and its time is replaced by the second's.
    for (const int count : {1, 1, kBatch, kBatch}) {
      request.count = count;
      const BatchReport summary = run_batch(engine, {{request}}, bar, [](const ImageResult&) {});
      (count == 1 ? row.one_seconds : row.batch_seconds) = summary.seconds;
      for (const Usage& device : summary.devices) row.peak_bytes = std::max(row.peak_bytes, device.peak_bytes);
    }
    row.fits = true;
  } catch (const DoesNotFit& refusal) {
    log::info("{}", refusal.what());
  }
  return row;
}

std::string as_table(std::span<const Row> rows) {
  const auto line = [](auto... cells) { return formatted("{:<11}{:<10}{:>18}{:>18}{:>14}{:>14}\n", cells...); };
  const auto time = [&](const Row& row, double Row::* seconds) {
    if (!row.fits) return std::string("does not fit");
    return formatted("{:.2f} s", row.*seconds) +
           (rows.front().fits ? formatted(" ({:.2f}x)", rows.front().*seconds / row.*seconds) : "");
  };
  std::string table = line("", "Devices", "1 image", formatted("{} images", kBatch), "Peak a card", "Largest size");
  for (const Row& row : rows) {
    table += line(row.name, join(row.devices, ","), time(row, &Row::one_seconds), time(row, &Row::batch_seconds),
                  row.fits ? format_bytes(row.peak_bytes) : "-", row.largest ? to_string(*row.largest) : "-");
  }
  return table;
}

Json as_json(std::span<const Row> rows) {
  Json list = Json::array();
  for (const Row& row : rows) {
    const auto measured = [&](auto value) { return row.fits ? Json(value) : Json(); };
    list.push_back({{"name", row.name},
                    {"devices", row.devices},
                    {"fits", row.fits},
                    {"one_image_seconds", measured(row.one_seconds)},
                    {"five_images_seconds", measured(row.batch_seconds)},
                    {"peak_bytes", measured(row.peak_bytes)},
                    {"largest_size", row.largest ? Json(to_string(*row.largest)) : Json()}});
  }
  return {{"results", list}};
}

}  // namespace

void bench(const Arguments& arguments) {
  if (arguments.request.count != 1 || !arguments.prompts_file.empty()) {
    log::warn("bench draws one prompt, once and {} times, so --count and --prompts have no effect.", kBatch);
  }
  catch_interrupts();
  const Hardware hardware(arguments.engine.hardware);
  const std::vector<int> ids = hardware.ids();
  EngineOptions options = arguments.engine;
  if (ids.size() > 1) options.hardware.devices = std::to_string(ids.front());
  std::vector<Row> rows = {measure("one card", options, arguments.request)};
  for (const auto& [name, mode] : {std::pair{"replicas", "replicate"}, {"shards", "shard"}, {"auto", "auto"}}) {
    options = arguments.engine;
    options.placement.mode = mode;
    if (ids.size() > 1) rows.push_back(measure(name, options, arguments.request));
  }
  if (ids.size() == 1) log::info("Replicas and shards need a second device; --slices can stand in for one.");
  std::cout << (arguments.json ? to_text(as_json(rows)) : as_table(rows));
}

}  // namespace tandem::cli
