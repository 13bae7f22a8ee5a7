// The normalizers and pre-tokenizers of a tokenizer.json, which turn text into the words that its model looks up.
// Only those that T5's and Qwen's files have had are here, and any other is refused by name.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

class TextSteps {
 public:
  /// From the file's top-level object. `source` is for messages.
  TextSteps(const nlohmann::json& settings, const std::string& source);

  /// Whether the model is to read each word as bytes.
  bool byte_level() const { return byte_level_; }

  /// Normalises valid UTF-8, and cuts it into words.
  std::vector<std::string> words(std::string_view text) const;

  /// Makes any number of pieces out of one that is not empty. A normalizer makes one.
  using Step = std::function<std::vector<std::string>(std::string_view)>;

 private:
  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace tandem
