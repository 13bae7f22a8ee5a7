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

/// The times of repeated runs.
struct Timing {
  std::vector<double> sorted;

  double median() const { return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2; }
  /// From the fastest run to the slowest, as a share of the median.
  double spread() const { return (sorted.back() - sorted.front()) / median(); }
};

struct Row {
  std::string name;
  std::vector<int> devices;
  bool fits = false;
  Timing one, batch;
  int64_t peak_bytes = 0;
  std::optional<Size> largest;
};

Row measure(std::string name, const EngineOptions& options, Request request, int runs) {
  log::info("Measuring {}.", name);
  ProgressBar bar;
  Engine engine(bar.showing_downloads(options));
  Row row{.name = std::move(name), .devices = engine.hardware().ids()};
  request.count = 1;
  row.largest = engine.largest_square(request);
  try {
    for (const int count : {1, kBatch}) {
      request.count = count;
      std::vector<double>& seconds = (count == 1 ? row.one : row.batch).sorted;
      // The first run compiles its plans, and is not counted.
      for (int run = 0; run <= runs; ++run) {
        const BatchReport summary =
            run_batch(engine, {{request}}, bar, [](const ImageResult&) {}, /*explains=*/run == 0);
        if (run > 0) seconds.push_back(summary.seconds);
        for (const Usage& device : summary.devices) row.peak_bytes = std::max(row.peak_bytes, device.peak_bytes);
      }
      std::ranges::sort(seconds);
    }
    row.fits = true;
  } catch (const DoesNotFit& refusal) {
    log::info("{}", refusal.what());
  }
  return row;
}

std::string as_table(std::span<const Row> rows) {
  const auto line = [](auto... cells) { return formatted("{:<11}{:<10}{:>24}{:>24}{:>14}{:>14}\n", cells...); };
  const auto time = [&](const Row& row, Timing Row::* timing) {
    if (!row.fits) return std::string("does not fit");
    const double seconds = (row.*timing).median();
    return formatted("{:.2f} s +/-{:.0f}%", seconds, 50 * (row.*timing).spread()) +
           (rows.front().fits ? formatted(" ({:.2f}x)", (rows.front().*timing).median() / seconds) : "");
  };
  std::string table = line("", "Devices", "1 image", formatted("{} images", kBatch), "Peak a card", "Largest size");
  for (const Row& row : rows) {
    table += line(row.name, join(row.devices, ","), time(row, &Row::one), time(row, &Row::batch),
                  row.fits ? format_bytes(row.peak_bytes) : "-", row.largest ? to_string(*row.largest) : "-");
  }
  return table;
}

Json as_json(std::span<const Row> rows) {
  Json list = Json::array();
  for (const Row& row : rows) {
    list.push_back({{"name", row.name},
                    {"devices", row.devices},
                    {"fits", row.fits},
                    {"one_image_seconds", row.fits ? Json(row.one.median()) : Json()},
                    {"one_image_runs", row.one.sorted},
                    {"five_images_seconds", row.fits ? Json(row.batch.median()) : Json()},
                    {"five_images_runs", row.batch.sorted},
                    {"peak_bytes", row.fits ? Json(row.peak_bytes) : Json()},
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
  std::vector<Row> rows = {measure("one card", options, arguments.request, arguments.runs)};
  for (const auto& [name, mode] :
       {std::pair{"replicas", "replicate"}, {"shards", "shard"}, {"rows", "rows"}, {"auto", "auto"}}) {
    options = arguments.engine;
    options.placement.mode = mode;
    if (ids.size() > 1) rows.push_back(measure(name, options, arguments.request, arguments.runs));
  }
  if (ids.size() == 1) log::info("Replicas, shards and rows need a second device; --slices can stand in for one.");
  std::cout << (arguments.json ? to_text(as_json(rows)) : as_table(rows));
}

}  // namespace tandem::cli
