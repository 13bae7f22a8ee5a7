#include "pipeline/autoencoding.h"

#include <cmath>

#include "base/format.h"
#include "graph/ops.h"

namespace tandem {
namespace {

constexpr std::array kPatchStatistics = {"vae.bn.running_var", "vae.bn.running_mean"};
constexpr int64_t kLatentsInPatch = 4;

/// The model's latents times `scale`, plus `shift`, are the autoencoder's.
struct LatentStatistics {
  Value scale, shift;
};

/// The scale of each value of these latents, and then its shift.
std::vector<float> patch_statistics(const ImageInputs& image, const Shape& latents) {
  std::vector<float> values;
  for (const char* name : kPatchStatistics) {
    std::vector<float> stored = image.host_rows(name, {});
    for (float& value : stored)
      value = name == kPatchStatistics[0] ? std::sqrt(value + *image.autoencoder().patch_epsilon) : value;
    for (int64_t pixel = 0; pixel < latents[1] * latents[2]; ++pixel) {
      const int64_t place = pixel / latents[2] % 2 * 2 + pixel % 2;
      for (int64_t channel = 0; channel < latents[3]; ++channel)
        values.push_back(stored[channel * kLatentsInPatch + place]);
    }
  }
  return values;
}

LatentStatistics latent_statistics(PipelineBuilder& builder, std::string_view use, const Shape& latents) {
  const VaeConfig& vae = builder.family.autoencoder();
  const std::string name = formatted("latent_statistics.{}", use);
  std::vector<float> values = vae.latent_scale;
  values.insert(values.end(), vae.latent_shift.begin(), vae.latent_shift.end());
  const Value both = vae.patch_epsilon
                         ? builder.input(name, latents.with(0, 2),
                                         [=](ImageInputs& image) { return patch_statistics(image, latents); })
                         : builder.input(name, {2, vae.latent_channels}, [values](ImageInputs&) { return values; });
  return {both.slice(0, 0, 1), both.slice(0, 1, 2)};
}

}  // namespace

Value encode(PipelineBuilder& builder, const std::string& name, Size size,
             const std::function<std::vector<float>(ImageInputs&)>& pixels,
             const std::function<NoiseIndex(ImageInputs&)>& noise) {
  const Value picture = builder.input(name, {1, size.height, size.width, 3}, pixels);
  const Value drawn = builder.input(name + "_noise", builder.latent_shape(size),
                                    [=](ImageInputs& image) { return image.noise(noise(image), size); });
  const Value z = vae_encode(builder.component(kAutoencoder), builder.family.autoencoder(), picture, drawn,
                             builder.precisions.vae_last_layer);
  const auto [scale, shift] = latent_statistics(builder, name, z.shape());
  return (z - shift) / scale;
}

Value decode(PipelineBuilder& builder, const Value& latents) {
  const auto [scale, shift] = latent_statistics(builder, "decode", latents.shape());
  const Scope vae = builder.component(kAutoencoder);
  const Value z = cast(latents * scale + shift, vae.precision.compute);
  return vae_decode(vae, builder.family.autoencoder(), z, builder.precisions.vae_last_layer);
}

std::vector<HostTensor> host_tensors_of(const VaeConfig& vae) {
  if (!vae.patch_epsilon) return {};
  const Shape shape{kLatentsInPatch * vae.latent_channels};
  return {{kPatchStatistics[0], shape}, {kPatchStatistics[1], shape}};
}

}  // namespace tandem
