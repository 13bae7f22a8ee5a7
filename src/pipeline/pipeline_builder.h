// Builds the pipeline's graph. Each input is declared in one place, with the function that fills it for an image.
#pragma once

#include "graph/builder.h"
#include "pipeline/image_inputs.h"

namespace tandem {

class PipelineBuilder : public Builder {
 public:
  PipelineBuilder(const Family& its_family, const Precisions& its_precisions, const GraphKey& its_key)
      : family(its_family), precisions(its_precisions), key(its_key) {}

  /// An input that is given once for each image. `fill(ImageInputs&)` returns a vector of float or of int32_t. The
  /// name must be unique in the graph.
  template <class Fill>
  Value input(std::string name, const Shape& shape, const Fill& fill) {
    const auto for_any_call = [fill](ImageInputs& image, int /*call*/) { return fill(image); };
    return typed_input(std::move(name), shape, TensorKind::Input, for_any_call);
  }

  /// An input that is given anew for each model call of a loop, by `fill(ImageInputs&, int call)`.
  template <class Fill>
  Value step_input(std::string name, const Shape& shape, const Fill& fill) {
    return typed_input(std::move(name), shape, TensorKind::StepInput, fill);
  }

  Scope component(std::string_view name) { return Builder::component(name, precisions.of(name, family.role_of(name))); }

  Shape latent_shape(Size size) const {
    const VaeConfig& vae = family.autoencoder();
    return {1, size.height / vae.scale(), size.width / vae.scale(), vae.latent_channels};
  }

  const Family& family;
  const Precisions& precisions;
  const GraphKey& key;

 private:
  template <class Fill>
  Value typed_input(std::string name, const Shape& shape, TensorKind kind, const Fill& fill) {
    using Element = std::invoke_result_t<Fill, ImageInputs&, int>::value_type;
    static_assert(std::is_same_v<Element, float> || std::is_same_v<Element, int32_t>);
    const auto write = [fill](ImageInputs& image, int call, std::span<std::byte> target) {
      const std::vector<Element> values = fill(image, call);
      copy_input(std::as_bytes(std::span(values)), target);
    };
    return Builder::input(std::move(name), std::is_same_v<Element, float> ? DType::F32 : DType::I32, shape, kind,
                          std::make_shared<const InputFiller>(write));
  }
};

}  // namespace tandem
