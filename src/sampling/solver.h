// What solvers are written in: linear combinations of the tensors of one model call, and the schedule of noise levels.
// It is private to sampling/. Weights stay in double until a whole row is known, to avoid cancellation.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "sampling/schedule.h"

namespace tandem::sampling {

/// A weighted sum of x, two tensors of history, the model's output and fresh noise.
struct LinearCombination {
  std::array<double, 5> weights{};

  friend LinearCombination operator+(LinearCombination a, const LinearCombination& b) {
    for (size_t i = 0; i < a.weights.size(); ++i) a.weights[i] += b.weights[i];
    return a;
  }
  friend LinearCombination operator*(double factor, LinearCombination a) {
    for (double& weight : a.weights) weight *= factor;
    return a;
  }
  friend LinearCombination operator-(const LinearCombination& a, const LinearCombination& b) { return a + -1 * b; }
};

constexpr LinearCombination kX{{1, 0, 0, 0, 0}};
constexpr LinearCombination kHistory[] = {{{0, 1, 0, 0, 0}}, {{0, 0, 1, 0, 0}}};
constexpr LinearCombination kOutput{{0, 0, 0, 1, 0}};
constexpr LinearCombination kNoise{{0, 0, 0, 0, 1}};

/// At `timestep`, x = signal * x0 + noise * unit noise.
struct Level {
  /// k-diffusion scales x to a signal of 1, and DDPM to a variance of 1.
  static Level with_unit_signal(NoiseLevel at) { return {at.timestep, 1, at.sigma}; }
  static Level with_unit_variance(NoiseLevel at) {
    const double deviation = std::hypot(at.sigma, 1);
    return {at.timestep, 1 / deviation, at.sigma / deviation};
  }
  /// In flow matching, signal and noise sum to 1.
  static Level with_unit_sum(NoiseLevel at) { return {at.timestep, 1 - at.sigma, at.sigma}; }

  double sigma() const { return noise / signal; }
  double deviation() const { return std::hypot(signal, noise); }

  double timestep, signal, noise;
};

struct SigmaSchedule {
  int steps() const { return static_cast<int>(levels.size()) - 1; }
  /// The length of step `i` in log sigma: the papers' h. It is infinite for a step that lands on a clean image.
  double length(int i) const { return std::log(levels[i].sigma() / levels[i + 1].sigma()); }
  /// How many steps just before `i`, up to `most`, a multistep solver can use: those that were run and had non-zero
  /// length.
  int known_steps(int i, int most) const;

  bool is_flow() const { return config.prediction == Prediction::Flow; }

  /// The predicted x0 and the predicted noise at a level, in terms of x and the model's output.
  LinearCombination denoised(Level at) const;
  LinearCombination noise(Level at) const;

  const SchedulerConfig& config;
  /// Where each step starts, and then where the last one lands.
  std::vector<Level> levels;
  int begin;
};

/// One model call: the model is evaluated at level `at`, and then `x` and `history` replace the solver's state.
struct SolverUpdate {
  Level at;
  LinearCombination x;
  std::array<LinearCombination, 2> history;
  bool draws = false;
};

/// Returns the model calls of step `i`.
using SolverStep = std::vector<SolverUpdate>(const SigmaSchedule& run, int i);

SolverStep euler, euler_ancestral, ddim, lcm;
SolverStep flow_euler_ancestral, flow_lcm;
SolverStep dpm_2m, dpm_2m_sde, dpm_3m_sde, dpm_sde;
SolverStep heun, dpm_2s_ancestral;
SolverStep unipc;

/// An ancestral step from the sigma `from` goes down past `to`, and adds the fresh noise that brings it back up.
struct Ancestral {
  Ancestral(double from, double to) : down(to * to / from), up(std::sqrt(std::fmax(0, to * to - down * down))) {}

  double down, up;
};

}  // namespace tandem::sampling
