#include "weights/lora/config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/config.h"
#include "base/error.h"
#include "base/handle.h"
#include "base/text.h"
#include "weights/catalog/model_files.h"

namespace tandem {
namespace {

constexpr size_t kMaxPatterns = 4096;
constexpr uint32_t kMaxMatchSteps = 10'000;

/// A key of `alpha_pattern`: a regular expression for the end of a module's name. Most are plain names.
class NamePattern {
 public:
  NamePattern(std::string text, const std::string& source) : text_(std::move(text)) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
    if (std::ranges::all_of(text_, is_plain)) return;
    const std::string whole = formatted(R"((*LIMIT_MATCH={})(?:^|\.)(?:{})$)", kMaxMatchSteps, text_);
    int error = 0;
    PCRE2_SIZE offset = 0;
    *code_.out() = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(), 0, &error, &offset, nullptr);
    if (!code_) throw InputError("{}: the alpha_pattern {} is not a regular expression", source, quote(text_));
  }

  bool matches(const std::string& name, const std::string& source) const {
    if (!code_) return name.ends_with(text_) && (name == text_ || name[name.size() - text_.size() - 1] == '.');
    const Handle<pcre2_match_data*, pcre2_match_data_free> match(pcre2_match_data_create(1, nullptr));
    const int result =
        pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, match.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) {
      throw InputError("{}: the alpha_pattern {} is too slow to match; name its modules plainly", source, quote(text_));
    }
    return result >= 0;
  }

 private:
  std::string text_;
  Handle<pcre2_code*, pcre2_code_free> code_;
};

double number_in(const nlohmann::json& value, std::string_view key, const std::string& source) {
  if (!value.is_number()) throw InputError("{}: {} is {}, and must be a number", source, key, quote(value.dump()));
  return value.get<double>();
}

}  // namespace

struct LoraConfig::Section {
  std::string component;
  double alpha = 0;
  bool rank_stabilised = false;
  std::vector<std::pair<NamePattern, double>> exceptions;
};

LoraConfig::LoraConfig(const std::filesystem::path& path, const TensorFile& file) {
  std::string text;
  if (const auto found = file.metadata.find("lora_adapter_metadata"); found != file.metadata.end()) {
    source_ = formatted("{}: lora_adapter_metadata", path.string());
    text = found->second;
  } else if (const auto beside = lora_config_beside(path)) {
    source_ = beside->string();
    text = read_text(*beside, 4 * kMiB);
  } else {
    return;
  }
  const nlohmann::json config = parse_json(text, source_);
  if (!config.is_object()) throw InputError("{}: it must be a JSON object", source_);

  // A pipeline saves each network's settings under its name, and a lone network saves its own under none.
  for (const std::string prefix : {"unet.", "transformer.", "text_encoder.", "text_encoder_2.", ""}) {
    auto alpha = config.find(prefix + "lora_alpha");
    if (alpha == config.end()) alpha = config.find(prefix + "alpha");  // Of a LoHa or a LoKr.
    if (alpha == config.end()) continue;
    const auto rslora = config.find(prefix + "use_rslora");
    Section& section = sections_.emplace_back(prefix, number_in(*alpha, alpha.key(), source_),
                                              rslora != config.end() && *rslora == true);
    const auto patterns = config.find(prefix + "alpha_pattern");
    if (patterns == config.end() || patterns->is_null()) continue;
    if (!patterns->is_object() || patterns->size() > kMaxPatterns) {
      throw InputError("{}: alpha_pattern must be an object of at most {} entries", source_, kMaxPatterns);
    }
    for (const auto& [pattern, value] : patterns->items()) {
      section.exceptions.emplace_back(NamePattern(pattern, source_), number_in(value, "an alpha_pattern", source_));
    }
  }
}

LoraConfig::~LoraConfig() = default;

double LoraConfig::gain(const std::string& module, int64_t rank) const {
  const auto section =
      std::ranges::find_if(sections_, [&](const Section& each) { return module.starts_with(each.component); });
  if (section == sections_.end()) return 1;
  const std::string name = module.substr(module.find('.') + 1);
  const auto exception =
      std::ranges::find_if(section->exceptions, [&](const auto& each) { return each.first.matches(name, source_); });
  const double alpha = exception == section->exceptions.end() ? section->alpha : exception->second;
  return alpha / (section->rank_stabilised ? std::sqrt(rank) : static_cast<double>(rank));
}

}  // namespace tandem
