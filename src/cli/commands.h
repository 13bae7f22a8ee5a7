// What each command does with its parsed arguments. Results go to stdout, and everything else to stderr.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/options.h"
#include "request/request.h"

namespace tandem::cli {

struct Arguments {
  EngineOptions engine;
  /// The options, which are also the defaults for the lines of `prompts_file`.
  Request request;
  bool has_prompt = false;
  std::string prompts_file;
  std::string output;
  std::string report;
  bool json = false;

  /// One for each image.
  std::vector<Request> requests() const;
};

void generate(const Arguments& arguments);
void plan(const Arguments& arguments);
void devices(const Arguments& arguments);
void bench(const Arguments& arguments);

}  // namespace tandem::cli
