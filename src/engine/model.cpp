#include "engine/model.h"

#include "base/error.h"
#include "base/text.h"
#include "weights/recipe.h"

namespace tandem {
namespace {

Tokenizer read_tokenizer(const Checkpoint& checkpoint, const std::string& folder, std::string_view pad,
                         const ClipConfig& encoder) {
  const auto file = [&](const char* name) { return checkpoint.text(folder + "/" + name); };
  const std::string path = checkpoint.folder() / folder;
  Tokenizer tokenizer(
      {path, file("vocab.json"), file("merges.txt"), file("tokenizer_config.json"), file("special_tokens_map.json")},
      pad);
  if (tokenizer.size() > encoder.vocabulary) {
    throw InputError("{}: the tokenizer has {} tokens, but its text encoder's vocab_size is {}", path, tokenizer.size(),
                     encoder.vocabulary);
  }
  return tokenizer;
}

Precisions choose_precisions(const Checkpoint& checkpoint, std::optional<DType> asked, const Hardware& hardware) {
  const auto in = [](DType dtype) { return Precision{dtype, dtype}; };
  if (hardware.first_without(DType::F16) != nullptr) {
    // The CPU computes in fp32 whatever is asked. Holding weights as narrow as the files have them loses nothing.
    const auto held = [&](std::string_view component, std::optional<DType> wish) {
      const DType stored = checkpoint.dtype(component).value_or(DType::F16);
      return Precision{DType::F32, stored == DType::F32 ? wish.value_or(stored) : stored};
    };
    return {{held(kTextEncoders[0], asked), held(kTextEncoders[1], asked)},
            held("unet", asked),
            held("vae", {}),
            held("vae", {})};
  }
  const DType dtype = asked.value_or(DType::F16);
  if (const DeviceProfile* old = hardware.first_without(dtype)) {
    throw InputError("--precision {}: device {} ({}) does not have it; use fp16, or leave that card out with --devices",
                     name_of(dtype), old->id, old->name);
  }
  // The decoder's activations pass fp16's 65,504.
  const bool has_bf16 = dtype != DType::F32 && hardware.first_without(DType::BF16) == nullptr;
  return {{in(dtype), in(dtype)},
          in(dtype),
          in(has_bf16 ? DType::BF16 : DType::F32),
          in(has_bf16 ? DType::F16 : DType::F32)};
}

}  // namespace

std::optional<DType> parse_precision(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) {
    if (to_lower(name) == name_of(dtype)) return dtype;
  }
  throw InputError("--precision {}: not supported; use fp16, bf16 or fp32", quote(name));
}

Model::Model(const CheckpointOptions& options, std::optional<DType> precision, const Hardware& hardware)
    : checkpoint_(Checkpoint::open(options)),
      weights_(std::make_shared<TensorMap>(checkpoint_.tensors()), checkpoint_.folder()),
      config_(PipelineConfig::read([this](std::string_view component) { return checkpoint_.config(component); })),
      tokenizers_{read_tokenizer(checkpoint_, "tokenizer", "<|endoftext|>", config_.text[0]),
                  read_tokenizer(checkpoint_, "tokenizer_2", "!", config_.text[1])},
      precisions_(choose_precisions(checkpoint_, precision, hardware)) {
  if (!options.need_weights) return;
  for (const Tensor& tensor : smallest_graph().tensors) {
    if (tensor.role == Role::Weight) Recipe::check(weights_, tensor);
  }
}

const Graph& Model::graph(const ImageShape& shape, bool split_passes) {
  split_passes = split_passes && shape.passes > 1;
  return graphs_.get({shape, split_passes}, [&] { return build_pipeline(config_, precisions_, shape, split_passes); });
}

const Graph& Model::smallest_graph() { return graph({.size = {kMinSide, kMinSide}}, false); }

std::vector<std::string> Model::names() {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : checkpoint_.tensors()) names.push_back(name);
  for (const Tensor& tensor : smallest_graph().tensors) {
    if (tensor.role == Role::Weight) names.push_back(tensor.source->names.front());
  }
  if (!checkpoint_.dtype("vae")) names.insert(names.end(), {"vae.encoder", "vae.quant_conv"});
  return names;
}

Work Model::work(const ImageShape& shape, int steps, int images) {
  return {[this, shape](bool split_passes) -> const Graph& { return graph(shape, split_passes); }, shape.passes, steps,
          images};
}

}  // namespace tandem
