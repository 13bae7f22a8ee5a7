#include <iostream>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/interrupt.h"
#include "cli/json.h"
#include "cli/progress_bar.h"
#include "engine/engine.h"
#include "engine/plan_summary.h"
#include "formats/png.h"
#include "request/parameters.h"

namespace tandem::cli {
namespace {

class Writer : public Observer {
 public:
  Writer(Destination& destination, ProgressBar& bar) : destination_(destination), bar_(bar) {}

  void on_progress(const Progress& progress) override { bar_.update(progress); }

  void on_picture(Picture picture) override {
    const std::string png = encode_png(picture.image, a1111_parameters(picture.request, picture.model));
    const std::string path = destination_.write(picture.index, png);
    bar_.erase();
    std::cout << path << '\n' << std::flush;
    images_[picture.index] = {
        {"path", path}, {"seed", *picture.request.seed}, {"devices", picture.devices}, {"seconds", picture.seconds}};
  }

  Json report(const Summary& summary) const {
    Json json = {{"images", Json::array()},
                 {"devices", Json::array()},
                 {"load_seconds", summary.load_seconds},
                 {"seconds", summary.seconds},
                 {"predicted_seconds", summary.predicted_seconds}};
    for (const auto& [index, image] : images_) json["images"].push_back(image);
    for (const Usage& device : summary.devices)
      json["devices"].emplace_back(to_json(device.planned))["peak_bytes"] = device.peak_bytes;
    return json;
  }

 private:
  Destination& destination_;
  ProgressBar& bar_;
  std::map<int, Json> images_;
};

}  // namespace

void generate(const Arguments& arguments) {
  if (!arguments.has_prompt && arguments.prompts_file.empty()) {
    throw InputError(
        "there is no prompt; try: tandem generate \"a red circle on a blue background\" --model miniature");
  }
  std::vector<std::string> origins;
  const std::vector<Request> requests = arguments.requests(origins);
  Destination destination(arguments.output, static_cast<int>(requests.size()));
  const std::filesystem::path report = arguments.report;
  if (std::filesystem::is_directory(report))
    throw InputError("--report {}: that is a folder; name a file", report.string());
  if (to_lower(report.extension().string()) == ".png")
    throw InputError("--report {}: the report is JSON, and would replace a picture", report.string());
  if (!report.empty() && !std::filesystem::exists(report)) check_writable(report.parent_path(), "--report");

  catch_interrupts();
  ProgressBar bar;
  Engine engine(bar.showing_downloads(arguments.engine));
  Writer writer(destination, bar);
  const Summary summary = engine.generate(requests, writer, origins);
  bar.erase();
  log::info("{} image{} in {:.2f} s, after {:.2f} s of loading.", requests.size(), requests.size() == 1 ? "" : "s",
            summary.seconds, summary.load_seconds);
  if (report.empty()) return;
  if (report.has_parent_path()) make_folder(report.parent_path());
  write_atomically(report, to_text(writer.report(summary)));
}

}  // namespace tandem::cli
