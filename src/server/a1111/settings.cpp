#include "server/a1111/settings.h"

#include "base/text.h"
#include "request/json.h"
#include "server/body.h"

namespace tandem {
namespace {

constexpr size_t kMaxNamedKeys = 8;

/// Forge has one list of files for the VAE and the text encoders. It goes by their last parts.
void apply_forge_modules(const Json& settings, const JobService& service, Request& request) {
  const Json& modules = member(settings, "forge_additional_modules");
  if (!is_set(modules)) return;
  if (!modules.is_array() || !std::ranges::all_of(modules, &Json::is_string) || modules.size() > 1 + kMaxTextEncoders) {
    throw InputError("forge_additional_modules: expected a list of names, of a VAE and up to {} text encoders",
                     kMaxTextEncoders);
  }
  std::vector<TextEncoderUse> encoders;
  std::string vae;
  for (const Json& module : modules) {
    const std::string path = module;
    const auto is_listed = [&](const std::string& name) {
      return service.is_listed(ModelKind::TextEncoder, name) || service.is_listed(ModelKind::Vae, name);
    };
    const std::string name = is_listed(path) ? path : path.substr(path.find_last_of("/\\") + 1);
    if (!is_listed(name)) {
      throw ApiError(ErrorCode::UnknownModel, "forge_additional_modules: {} is not among those listed", quote(name));
    }
    if (!service.is_listed(ModelKind::Vae, name)) {
      encoders.push_back({name});
    } else if (!std::exchange(vae, name).empty()) {
      throw InputError("forge_additional_modules: it has two VAEs; remove one");
    }
  }
  if (!encoders.empty()) request.text_encoders = std::move(encoders);
  if (!vae.empty() && (request.vae.empty() || member(settings, "sd_vae").is_null())) request.vae = vae;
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
          {"samples_save", true},           {"samples_format", "png"}, {"jpeg_quality", ImageEncoding().quality}};
}

void apply_a1111_settings(const Json& settings, const JobService& service, Submission& submission) {
  Request& request = submission.request;
  if (const std::string model = chosen_name(settings, "sd_model_checkpoint"); !model.empty()) request.model = model;
  if (!member(settings, "sd_vae").is_null()) {
    request.vae =
        to_lower(text_in(settings, "sd_vae")) == "none" ? std::string(kNoVae) : chosen_name(settings, "sd_vae");
  }
  apply_forge_modules(settings, service, request);
  if (request.vae.empty()) request.vae = service.defaults().vae;
  // For SDXL, A1111 takes 1 to mean the usual layer too.
  if (const int skip = integer_in(settings, "CLIP_stop_at_last_layers", -1, 0, kMaxClipSkip); skip >= 0) {
    request.clip_skip = skip > 1 ? std::optional(skip) : std::nullopt;
  }
  take(request, "rng", settings, "randn_source");
  ImageEncoding& encoding = submission.encoding;
  encoding = {parse_image_format(text_in(settings, "samples_format", name_of(encoding.format))),
              integer_in(settings, "jpeg_quality", encoding.quality, 1, 100)};
}

std::string chosen_name(const Json& object, std::string_view key) {
  std::string name = text_in(object, key);
  const std::string plain = to_lower(name);
  return plain == "none" || plain == "automatic" || plain == "n/a" || plain.starts_with("use same") ? "" : name;
}

}  // namespace tandem
