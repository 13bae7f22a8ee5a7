// An ONNX network that takes one square image, run on the CPU. ONNX Runtime is loaded when the first is made.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/handle.h"

struct OrtSession;

namespace tandem {

void release_session(OrtSession* session);

class OnnxModel {
 public:
  struct Signature {
    /// What the file should be, for errors.
    std::string_view role;
    /// The input is floats of shape [1, 3, side, side].
    int side = 0;
    /// How many floats each output has.
    std::vector<size_t> outputs;
  };

  /// A file that is missing, damaged or of another signature is an InputError, here or from `run`.
  OnnxModel(std::filesystem::path file, Signature signature);

  /// Any number of threads may call it. Every value is finite.
  std::vector<std::vector<float>> run(std::vector<float> input) const;

 private:
  void read_signature();
  [[noreturn]] void refuse(std::string_view reason) const;

  std::filesystem::path file_;
  Signature signature_;
  Handle<OrtSession*, release_session> session_;
  std::string input_name_;
  std::vector<std::string> output_names_;
};

}  // namespace tandem
