#include "pipeline/sampling_plan.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "request/values.h"

namespace tandem {
namespace {

template <class T, class U>
void or_else(std::optional<T>& value, const U& fallback) {
  if (!value) value = fallback;
}

/// A1111 never runs from the very top of an img2img schedule's count.
constexpr double kMaxA1111Strength = 0.999;
/// A1111's hires pass runs all its steps, from a schedule that grows as the strength falls.
constexpr double kMinA1111HiresStrength = 0.01;

PassSteps diffusers_steps(int steps, double strength, Prediction prediction, std::string_view field) {
  // Its pipelines for flow models round the other way.
  const int count = prediction == Prediction::Flow ? steps - static_cast<int>(steps - steps * strength)
                                                   : steps_at_strength(steps, strength);
  if (count == 0) {
    throw InputError("{} {}: that leaves none of the {} steps; try {:.3g} or more", field, strength, steps,
                     std::ceil(1000.0 / steps) / 1000);
  }
  return {steps, steps - count};
}

PassSteps a1111_steps(int steps, double strength) {
  return {steps, steps - 1 - steps_at_strength(steps, std::min(strength, kMaxA1111Strength))};
}

PassSteps a1111_hires_steps(int steps_run, double strength) {
  if (strength < kMinA1111HiresStrength) {
    throw InputError("hires-strength {}: that redraws nothing; try {} or more", strength, kMinA1111HiresStrength);
  }
  const auto steps = static_cast<int>(steps_run / std::min(strength, kMaxA1111Strength));
  return {steps, steps - steps_run};
}

void resolve_mask(Request& request) {
  if (!request.is_masked() || request.no_overlay) return;
  if (request.outpaint) or_else(request.mask_fill, MaskFill::Surroundings);
  or_else(request.mask_blur, kDefaultMaskBlur);
  if (request.mask_area == MaskArea::Masked) or_else(request.mask_padding, kDefaultMaskPadding);
}

void check_sides(std::string_view field, Size size, int multiple) {
  if (size.width % multiple == 0 && size.height % multiple == 0) return;
  throw InputError("{} {}: for this model each side must be a multiple of {}; try {}", field, to_string(size), multiple,
                   to_string(nearest_size(size.width, size.height, multiple)));
}

void resolve_hires(Request& request, int multiple) {
  if (const auto scale = std::exchange(request.hires_scale, std::nullopt)) {
    const double width = request.size->width * *scale;
    const double height = request.size->height * *scale;
    if (std::max(width, height) > kMaxSide) {
      throw InputError("hires-scale {}: {} would grow past {} on a side", *scale, to_string(*request.size), kMaxSide);
    }
    const auto side = [&](double wanted) {
      return request.follows_a1111() ? std::floor(wanted / multiple) * multiple : wanted;
    };
    request.hires_size = nearest_size(side(width), side(height), multiple);
  }
  if (!request.hires_size) return;
  check_sides("hires-size", *request.hires_size, multiple);
  or_else(request.hires_steps, *request.steps);
  or_else(request.hires_strength, kDefaultHiresStrength);
}

}  // namespace

Request resolve(const Family& family, Request request, const DecodedInputs& decoded) {
  const FamilyDefaults defaults = family.defaults(request);
  if ((!request.steps && !defaults.steps) || (!request.guidance && !defaults.guidance)) {
    throw InputError(
        "nothing says whether this model is distilled, so give --steps and --guidance, or --model-type; its "
        "NAME.tandem.json can hold them");
  }
  if (request.mask_area == MaskArea::Masked) or_else(request.size, defaults.size);
  or_else(request.size, size_for(decoded, defaults.size, defaults.side_multiple));
  check_sides("size", *request.size, defaults.side_multiple);
  or_else(request.steps, defaults.steps);
  or_else(request.guidance, defaults.guidance);
  or_else(request.clip_skip, kDefaultClipSkip);
  if (!request.sampler) request.sampler = family.schedule(/*refines=*/false).default_sampler();
  const Conventions conventions = request.conventions.value_or(Conventions::Diffusers);
  or_else(request.schedule, family.schedule(/*refines=*/false).under(conventions).default_schedule(*request.sampler));
  if (request.image) or_else(request.strength, request.is_masked() ? 1 : kDefaultStrength);
  if (family.has_refiner()) or_else(request.refiner_start, kDefaultRefinerStart);
  if (request.face) or_else(request.face_scale, kDefaultFaceScale);
  if (request.face) or_else(request.pose_scale, kDefaultFaceScale);
  resolve_mask(request);
  resolve_hires(request, defaults.side_multiple);
  check(request);
  if (family.takes_mask() && !request.is_masked()) {
    throw InputError("the model is for inpainting, so it needs an image and a mask");
  }
  family.resolve(request, decoded);
  return request;
}

std::vector<PassSteps> pass_steps(const Request& request, Prediction prediction) {
  const double strength = request.strength.value_or(1);
  const bool a1111 = request.follows_a1111();
  if (a1111 && request.steps_before_hires) return {a1111_hires_steps(*request.steps, strength)};
  std::vector passes = {a1111 ? a1111_steps(*request.steps, strength)
                              : diffusers_steps(*request.steps, strength, prediction, "strength")};
  if (!request.hires_size) return passes;
  passes.push_back(a1111
                       ? a1111_hires_steps(*request.hires_steps, *request.hires_strength)
                       : diffusers_steps(*request.hires_steps, *request.hires_strength, prediction, "hires-strength"));
  return passes;
}

SamplingPlan::SamplingPlan(const Family& family, const Request& request) {
  const Size size = *request.size;
  const bool masked = request.is_masked();
  // At full strength diffusers drops what is under a mask. A1111 only adds noise to it, unless told otherwise.
  const bool drops_masked = request.mask_fill ? request.mask_fill == MaskFill::Noise : !request.follows_a1111();
  const bool from_noise = !request.image || (masked && request.strength == 1 && drops_masked);
  const bool encodes = request.image && !(from_noise && family.takes_mask());
  from_image = encodes || (request.image && family.has_refiner());
  // A1111 does not take the VAE's noise from the seed. Here it then takes the distribution's mean.
  const bool samples = request.rng == Rng::Cpu && !request.follows_a1111() && !family.autoencoder().patch_epsilon;
  if (encodes && samples) pixel_noises[0] = draw(size);
  const NoiseIndex first_noise = draw(size);
  if (masked && samples) pixel_noises[1] = draw(size);

  const std::vector<PassSteps> steps = pass_steps(request, family.schedule(/*refines=*/false).prediction);
  add_pass(family, request, size, steps.front(), !request.hires_size);
  passes.front().first_noise = first_noise;
  if (from_noise) passes.front().initial_level = {0, passes.front().sampling.initial_scale};
  if (!request.hires_size) return;

  const NoiseIndex second_noise = draw(*request.hires_size);
  if (request.follows_a1111()) reseeded = second_noise;
  add_pass(family, request, *request.hires_size, steps.back(), /*last=*/true);
  passes[1].first_noise = second_noise;
}

NoiseIndex SamplingPlan::draw(Size size) {
  draws.push_back(size);
  return draws.size() - 1;
}

void SamplingPlan::add_pass(const Family& family, const Request& request, Size size, PassSteps pass, bool last) {
  const auto scheduler = [&](bool refines) {
    return family.schedule_for(request, {passes.size(), size, refines}, pass.steps)
        .under(request.conventions.value_or(Conventions::Diffusers));
  };
  const int steps = pass.steps;
  const size_t levels = noise_levels(scheduler(/*refines=*/false), *request.sampler, *request.schedule, steps).size();
  const StepRange range{pass.skipped, static_cast<int>(levels)};
  const auto plan = [&](bool refines, StepRange part) {
    return plan_sampling(scheduler(refines), *request.sampler, *request.schedule, steps, part);
  };
  const AlphaSigma start = plan(/*refines=*/false, range).start;
  const auto add = [&](bool refines, StepRange part) {
    PassPlan& added = passes.emplace_back(PassPlan{plan(refines, part), range.end - range.begin, start});
    for (const ModelCall& call : added.sampling.model_calls)
      added.noises.push_back(call.draws ? draw(size) : std::nullopt);
  };
  if (!last || !family.has_refiner()) return add(/*refines=*/false, range);
  const int handover = std::max(range.begin, first_step_after(scheduler(/*refines=*/false), *request.sampler,
                                                              *request.schedule, steps, *request.refiner_start));
  add(/*refines=*/false, {range.begin, handover});
  add(/*refines=*/true, {handover, range.end});
}

}  // namespace tandem
