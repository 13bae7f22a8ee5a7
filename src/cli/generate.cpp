#include <iostream>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/interrupt.h"
#include "cli/json.h"
#include "cli/run_batch.h"
#include "engine/loading/model_list.h"
#include "engine/planning/plan_summary.h"
#include "formats/image/png.h"
#include "vision/grid_sheet.h"
#include "weights/catalog/model_files.h"

namespace tandem::cli {
namespace {

constexpr int kMaxSheetSide = 8192;

class Writer {
 public:
  Writer(Destination& destination, ProgressBar& bar, const Request& request) : destination_(destination), bar_(bar) {
    if (!request.grid.empty()) sheet_.emplace(Grid(request), kMaxSheetSide);
  }

  void write(const ImageResult& picture) {
    const std::string png = encode_png(picture.image, picture.parameters());
    const std::string path = destination_.write(picture.index, png);
    bar_.erase();
    std::cout << path << '\n' << std::flush;
    if (sheet_) sheet_->add(picture.index, picture.image);
    images_[picture.index] = {{"path", path},
                              {"seed", *picture.request.seed},
                              {"devices", picture.devices},
                              {"mesh", to_json(picture.mesh)},
                              {"seconds", picture.seconds},
                              {"warnings", picture.notes.warnings},
                              {"revisions", picture.notes.revisions}};
  }

  /// A grid's sheet comes after its pictures.
  void finish() {
    if (!sheet_) return;
    sheet_path_ = destination_.write(static_cast<int>(images_.size()), encode_png(sheet_->draw(), ""));
    std::cout << sheet_path_ << '\n';
  }

  Json report(const BatchReport& summary) const {
    Json json = {{"images", Json::array()},
                 {"devices", Json::array()},
                 {"load_seconds", summary.load_seconds},
                 {"seconds", summary.seconds},
                 {"predicted_seconds", summary.predicted_seconds}};
    for (const auto& [index, image] : images_) json["images"].push_back(image);
    if (sheet_) json["sheet"] = sheet_path_;
    for (const Usage& device : summary.devices) {
      Json& entry = json["devices"].emplace_back(to_json(device.planned));
      entry["peak_bytes"] = device.peak_bytes;
      entry["kernels"] = device.kernels;
    }
    return json;
  }

 private:
  Destination& destination_;
  ProgressBar& bar_;
  std::map<int, Json> images_;
  std::optional<GridSheet> sheet_;
  std::string sheet_path_;
};

/// Every file that these requests are read from, or that they read.
std::set<std::filesystem::path> inputs_of(const Arguments& arguments, const std::vector<Request>& requests) {
  std::set<std::filesystem::path> files = {arguments.prompts_file == "-" ? "/dev/stdin" : arguments.prompts_file,
                                           arguments.engine.placement.device_map};
  std::set<std::string> models;
  ModelResolver resolver(arguments.engine);
  const std::string usual_model = default_model(arguments.engine);
  for (Request request : requests) {
    for (const auto& [field, file] : attachments_of(request)) files.insert(file->name);
    if (request.model.empty()) request.model = usual_model;
    try {
      for (const auto& [key, path] : resolver.named_files(request)) models.insert(path);
    } catch (const InputError&) {
      continue;  // The engine says so, with the line, before anything is written.
    }
  }
  for (const std::string& model : models) {
    for (const auto& [name, file] : model_files(model, arguments.engine.checkpoint.variant)) files.insert(file);
    files.insert(defaults_file_of(model));
  }
  return files;
}

void refuse_replacing_inputs(const std::filesystem::path& output, const Arguments& arguments,
                             const std::vector<Request>& requests) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(output, absent)) return;
  for (const std::filesystem::path& input : inputs_of(arguments, requests)) {
    if (!std::filesystem::equivalent(output, input, absent)) continue;
    throw InputError("-o {}: this run reads that file; name another, or add --overwrite to replace it",
                     output.string());
  }
}

}  // namespace

void generate(const Arguments& arguments) {
  if (!arguments.has_prompt && arguments.prompts_file.empty()) {
    throw InputError(
        "there is no prompt; try: tandem generate \"a red circle on a blue background\" --model miniature");
  }
  std::vector<std::string> origins;
  std::vector<Request> requests = arguments.requests(origins);
  int count = 0;
  for (const Request& request : requests) count += image_count(request);
  Destination destination(arguments.output, count + (arguments.request.grid.empty() ? 0 : 1));
  const std::filesystem::path report = arguments.report;
  check_report_path(report, destination.file(), arguments.overwrite);
  if (!arguments.overwrite) refuse_replacing_inputs(destination.file(), arguments, requests);

  catch_interrupts();
  ProgressBar bar;
  Engine engine(bar.showing_downloads(arguments.engine));
  Writer writer(destination, bar, arguments.request);
  const BatchReport summary = run_batch(engine, {std::move(requests), std::move(origins)}, bar,
                                        [&](const ImageResult& result) { writer.write(result); });
  writer.finish();
  log::info("{} image{} in {:.2f} s, after {:.2f} s of loading.", count, count == 1 ? "" : "s", summary.seconds,
            summary.load_seconds);
  if (report.empty()) return;
  if (report.has_parent_path()) make_folder(report.parent_path());
  write_atomically(report, to_text(writer.report(summary)));
}

}  // namespace tandem::cli
