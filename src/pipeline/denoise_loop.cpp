#include "pipeline/denoise_loop.h"

#include "base/format.h"
#include "graph/ops.h"

namespace tandem {
namespace {

/// The scalars that come before the sampler's matrix in a call's coefficients.
enum class Scalar { Timestep, InputScale, Guidance, Rescale, NextSignal, NextNoise, Count };

/// The matrix's columns: x, each tensor of history, the model's output and fresh noise.
int output_column(const GraphKey& key) { return key.history + 1; }
int noise_column(const GraphKey& key) { return key.history + 2; }

/// The scalars, and then the matrix column by column. With previews it has one more row, for the clean latents.
std::vector<float> coefficients_of(const ImageInputs& image, const ModelCall& call) {
  const Request& request = image.request();
  const GraphKey& key = image.key();
  std::vector<float> values = {call.timestep,
                               call.input_scale,
                               static_cast<float>(*request.guidance),
                               static_cast<float>(request.guidance_rescale.value_or(0)),
                               call.next_level.signal,
                               call.next_level.noise};
  const int columns = noise_column(key) + 1;
  for (int column = 0; column < columns; ++column) {
    for (int row = 0; row <= key.history; ++row) values.push_back(call.matrix.at(row * columns + column));
    if (!key.previews) continue;
    const auto [of_x, of_output] = call.estimate;
    values.push_back(column == 0 ? of_x : column == output_column(key) ? of_output : 0);
  }
  return values;
}

class DenoiseLoopBuilder {
 public:
  DenoiseLoopBuilder(PipelineBuilder& builder, const LoopInputs& inputs)
      : builder_(builder), key_(builder.key), in_(inputs), rows_(1 + key_.history + (key_.previews ? 1 : 0)) {}

  Value build(const Value& latents) {
    const size_t pass = in_.pass.index;
    // The latents, the sampler's history and the preview, one after another.
    const Value state = builder_.variable(latents.broadcast(latents.shape().with(0, rows_)));

    builder_.begin_stage(in_.pass.refines ? "refine" : "denoise", /*loops=*/true);
    coefficients_ =
        builder_.step_input(formatted("coefficients.{}", pass), {column_start(noise_column(key_) + 1)},
                            [pass](ImageInputs& image, int call) {
                              return coefficients_of(image, image.pass_plan(pass).sampling.model_calls.at(call));
                            });
    if (key_.previews) builder_.output(preview_output(pass), state.slice(0, rows_ - 1, rows_));
    const Value x = state.slice(0, 0, 1);
    builder_.assign(state, restore_unmasked(update(state, guide(predict(x)))));
    return x;
  }

 private:
  Value scalar(Scalar which) const {
    const auto index = static_cast<int64_t>(which);
    return coefficients_.slice(0, index, index + 1);
  }

  int64_t column_start(int64_t column) const { return static_cast<int64_t>(Scalar::Count) + column * rows_; }

  /// The model's output for each CFG branch.
  std::vector<Value> predict(const Value& x) {
    const int batch = in_.cfg_parallel ? 1 : key_.cfg_branches;
    std::vector<Value> predictions;
    for (int first = 0; first < key_.cfg_branches; first += batch) {
      builder_.begin_branch(first);
      // Each branch scales the latents for itself, so that none waits for another to start.
      DenoiserInputs inputs{x * scalar(Scalar::InputScale), scalar(Scalar::Timestep), first, first + batch};
      if (builder_.family.takes_mask()) {
        inputs.mask = in_.inpainting->mask;
        inputs.masked_latents = in_.inpainting->masked_latents;
      }
      const Value output = in_.denoiser(inputs);
      for (int i = 0; i < batch; ++i) predictions.push_back(output.slice(0, i, i + 1));
    }
    return predictions;
  }

  Value guide(const std::vector<Value>& predictions) const {
    const Value& cond = predictions.back();
    if (key_.cfg_branches == 1) return cond;
    const Value& uncond = predictions.front();
    const Value guided = uncond + (cond - uncond) * scalar(Scalar::Guidance);
    if (!key_.rescales_guidance) return guided;
    // Lin et al., "Common Diffusion Noise Schedules and Sample Steps are Flawed", section 3.4.
    const Value wanted = statistics(cond).variance;
    const Value rescaled = guided * sqrt(wanted / statistics(guided).variance);
    return guided + (rescaled - guided) * scalar(Scalar::Rescale);
  }

  /// The sampler's matrix times the state, the prediction and fresh noise.
  Value update(const Value& state, const Value& prediction) {
    const auto term = [&](const Value& x, int64_t column) {
      const Value factors = coefficients_.slice(0, column_start(column), column_start(column + 1));
      return x.broadcast(state.shape()) * factors.reshape({rows_, 1, 1, 1});
    };
    Value next = term(prediction, output_column(key_));
    for (int64_t i = 0; i <= key_.history; ++i) next = next + term(state.slice(0, i, i + 1), i);
    if (!key_.adds_noise) return next;
    const Value noise =
        builder_.step_input(formatted("step_noise.{}", in_.pass.index), prediction.shape(),
                            [pass = in_.pass](ImageInputs& image, int call) {
                              return image.noise(image.pass_plan(pass.index).noises.at(call), pass.size);
                            });
    return next + term(noise, noise_column(key_));
  }

  Value restore_unmasked(const Value& next) const {
    if (!in_.inpainting || builder_.family.takes_mask()) return next;
    const Inpainting& given = *in_.inpainting;
    const Value repainted = next.slice(0, 0, 1) * given.mask;
    const Value signal = *given.image * scalar(Scalar::NextSignal);
    const Value x = repainted + (signal + *given.noise * scalar(Scalar::NextNoise)) * given.complement;
    return rows_ == 1 ? x : concat(x, next.slice(0, 1, rows_), 0);
  }

  PipelineBuilder& builder_;
  const GraphKey& key_;
  const LoopInputs& in_;
  int64_t rows_;
  Value coefficients_;
};

}  // namespace

Value denoise(PipelineBuilder& builder, const LoopInputs& inputs, const Value& latents) {
  return DenoiseLoopBuilder(builder, inputs).build(latents);
}

}  // namespace tandem
