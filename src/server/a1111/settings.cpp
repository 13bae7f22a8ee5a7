#include "server/a1111/settings.h"

#include "base/text.h"
#include "request/json.h"
#include "server/body.h"

namespace tandem {
namespace {

constexpr size_t kMaxNamedKeys = 8;

/// Forge has a list of files in place of sd_vae, which for SDXL can hold only a VAE.
void apply_forge_modules(const Json& modules, Request& request) {
  if (!is_set(modules)) return;
  if (!modules.is_array() || modules.size() > 1 || !modules[0].is_string()) {
    refuse_a1111_field("forge_additional_modules", "additional module but one VAE");
  }
  const std::string path = modules[0];
  if (request.vae.empty()) request.vae = path.substr(path.find_last_of("/\\") + 1);
}

}  // namespace

void refuse_a1111_field(std::string_view key, std::string_view feature) {
  throw Unsupported("{}: Tandem has no {}; leave it out", key, feature);
}

void check_a1111_fields(const Json& object, A1111Scope scope, std::vector<std::string>& warnings,
                        const std::set<std::string_view>& excused) {
  std::vector<std::string> unknown;
  for (const auto& [key, value] : object.items()) {
    const A1111Field* field = find_a1111_field(scope, key);
    if (field == nullptr && scope == A1111Scope::Body) field = find_a1111_field(A1111Scope::Hires, key);
    if (field == nullptr && is_set(value) && unknown.size() < kMaxNamedKeys) unknown.push_back(quote(key));
    if (field == nullptr || field->verdict != A1111Field::Verdict::Refused || value.is_null()) continue;
    if (excused.contains(key) || (field->scope == A1111Scope::Hires && !is_set(member(object, "enable_hr")))) continue;
    const std::string text = as_typed(value);
    if (field->refuses(text)) refuse_a1111_field(formatted("{} {}", key, quote(text)), field->feature);
  }
  if (!unknown.empty()) warnings.push_back(formatted("ignored, as A1111 has nothing of that name: {}", join(unknown)));
}

Json default_a1111_settings() {
  return {{"sd_model_checkpoint", nullptr}, {"sd_vae", "Automatic"},   {"forge_additional_modules", Json::array()},
          {"CLIP_stop_at_last_layers", 1},  {"randn_source", "GPU"},   {"enable_prompt_comments", true},
          {"samples_save", true},           {"samples_format", "png"}, {"jpeg_quality", Encoding().quality}};
}

void apply_a1111_settings(const Json& settings, const Request& defaults, Submission& submission) {
  Request& request = submission.request;
  if (const std::string model = chosen_name(settings, "sd_model_checkpoint"); !model.empty()) request.model = model;
  if (!member(settings, "sd_vae").is_null()) {
    request.vae =
        to_lower(text_in(settings, "sd_vae")) == "none" ? std::string(kNoVae) : chosen_name(settings, "sd_vae");
  }
  apply_forge_modules(member(settings, "forge_additional_modules"), request);
  if (request.vae.empty()) request.vae = defaults.vae;
  // For SDXL, A1111 takes 1 to mean the usual layer too.
  if (const int skip = integer_in(settings, "CLIP_stop_at_last_layers", -1, 0, kMaxClipSkip); skip >= 0) {
    request.clip_skip = skip > 1 ? std::optional(skip) : std::nullopt;
  }
  take(request, "rng", settings, "randn_source");
  Encoding& encoding = submission.encoding;
  encoding = {parse_image_format(text_in(settings, "samples_format", name_of(encoding.format))),
              integer_in(settings, "jpeg_quality", encoding.quality, 1, 100)};
}

std::string chosen_name(const Json& object, std::string_view key) {
  std::string name = text_in(object, key);
  const std::string plain = to_lower(name);
  return plain == "none" || plain == "automatic" || plain == "n/a" || plain.starts_with("use same") ? "" : name;
}

}  // namespace tandem
