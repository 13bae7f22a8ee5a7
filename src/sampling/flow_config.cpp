// Reads the config of FlowMatchEulerDiscreteScheduler, and sets its shift.
#include <cmath>

#include "base/error.h"
#include "base/format.h"
#include "sampling/schedule.h"

namespace tandem {
namespace {

/// FLUX.1-dev's shift for the largest image is about 1e5. Far past that, sigmas could not be told from 1.
constexpr double kMinShift = 1e-2;
constexpr double kMaxShift = 1e6;

bool is_usable(double shift) { return shift >= kMinShift && shift <= kMaxShift; }

FlowSettings read_settings(Config& config) {
  FlowSettings flow{.shift = config.number("shift", 1), .dynamic = config.flag("use_dynamic_shifting", false)};
  if (!is_usable(flow.shift)) config.refuse("shift", formatted("expected {} to {}", kMinShift, kMaxShift));
  if (!flow.dynamic) {
    config.ignore({"base_image_seq_len", "base_shift", "max_image_seq_len", "max_shift", "time_shift_type"});
    return flow;
  }
  config.choice("time_shift_type", {"exponential"});
  const auto few = static_cast<double>(config.integer("base_image_seq_len", 256));
  const auto many = static_cast<double>(config.integer("max_image_seq_len", 4096));
  if (many <= few) config.refuse("max_image_seq_len", "expected more than base_image_seq_len");
  const double at_few = config.number("base_shift", 0.5);
  flow.log_shift_per_token = (config.number("max_shift", 1.15) - at_few) / (many - few);
  flow.log_shift_at_zero = at_few - flow.log_shift_per_token * few;
  return flow;
}

}  // namespace

SchedulerConfig SchedulerConfig::read_flow(Config& config) {
  // The pipelines divide timesteps by 1000, whatever this says.
  config.require("num_train_timesteps", "1000");
  const bool karras = config.flag("use_karras_sigmas", false);
  const bool exponential = config.flag("use_exponential_sigmas", false);
  if (karras && exponential) config.refuse("use_karras_sigmas", "so is use_exponential_sigmas; keep one");

  SchedulerConfig result{.source = config.source(),
                         .description = config.text("_class_name", ""),
                         .sampler = config.flag("stochastic_sampling", false) ? Sampler::Lcm : Sampler::Euler,
                         .schedule = Schedule::Trailing,
                         .prediction = Prediction::Flow,
                         .spacing = Schedule::Trailing,
                         .flow = read_settings(config)};
  if (karras) result.schedule = Schedule::Karras;
  if (exponential) result.schedule = Schedule::Exponential;
  config.reject_unread();
  return result;
}

SchedulerConfig SchedulerConfig::for_tokens(int64_t image_tokens) const {
  if (!flow.dynamic) return *this;
  return with_shift(std::exp(flow.log_shift_at_zero + flow.log_shift_per_token * static_cast<double>(image_tokens)));
}

SchedulerConfig SchedulerConfig::with_shift(double shift) const {
  if (!is_usable(shift)) {
    throw InputError("{}: the shift for this image is {}: expected {} to {}; check base_shift and max_shift", source,
                     shift, kMinShift, kMaxShift);
  }
  SchedulerConfig config = *this;
  config.flow.shift = shift;
  // The line is made level, so that `for_tokens` keeps this shift.
  config.flow.log_shift_at_zero = std::log(shift);
  config.flow.log_shift_per_token = 0;
  return config;
}

}  // namespace tandem
