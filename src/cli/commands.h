// What each command does with its parsed arguments. Results go to stdout, and everything else to stderr.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "engine/options.h"
#include "jobs/job.h"
#include "request/fields.h"

namespace tandem::cli {

struct ServeArguments {
  std::string host = "127.0.0.1";
  int port = 7860;
  std::string api_key;
  std::vector<std::string> allowed_origins;
  int max_queue = kDefaultQueueImages;
  std::string retention;
  std::string max_storage;
};

struct KeysArguments {
  std::string action;
  std::string name;
  std::string role;
  /// Zero is no limit of the key's own.
  std::optional<int> max_queue;
  bool replace = false;
};

/// For `serve` and `worker`.
struct WorkArguments {
  std::string queue;
  std::string name;
  std::string idle_unload;
  std::string watchdog;
  /// Each starts its engine with its own command line, and these.
  bool is_engine = false;
  bool is_probe = false;
};

struct Arguments {
  /// Less the options that may hold a secret.
  std::vector<std::string> command_line;
  ServeArguments serve;
  KeysArguments keys;
  WorkArguments work;
  /// As typed: see data_dir.h.
  std::string data_dir;
  std::string backup_folder;
  EngineOptions engine;
  /// The request's options as they were typed.
  std::vector<std::pair<const Field*, std::string>> given;
  /// The options, which are also the defaults for the lines of `prompts_file`.
  Request request;
  bool has_prompt = false;
  std::string prompts_file;
  std::string output;
  std::string report;
  bool overwrite = false;
  std::string photo;
  bool json = false;
  /// How often `bench` repeats a measurement.
  int runs = 3;

  bool has_no_devices() const { return to_lower(trim(engine.hardware.devices)) == "none"; }
  /// Sets `request` from `given`.
  void read_request_options();
  /// One for each image. For a file of prompts, `origins` gets the line of each.
  std::vector<Request> requests(std::vector<std::string>& origins) const;
};

void generate(const Arguments& arguments);
void upscale(const Arguments& arguments);
void plan(const Arguments& arguments);
void serve(const Arguments& arguments);
void worker(const Arguments& arguments);
void keys(const Arguments& arguments);
void backup(const Arguments& arguments);
void face(const Arguments& arguments);
void devices(const Arguments& arguments);
void doctor(const Arguments& arguments);
void bench(const Arguments& arguments);

}  // namespace tandem::cli
