// Qwen3 as a text encoder: the layers of transformers' Qwen3Model, without its last norm.
#pragma once

#include <optional>
#include <vector>

#include "base/config.h"
#include "models/transformer.h"

namespace tandem {

/// Among the component's tensors. Its rows are looked up on the host.
constexpr std::string_view kQwenEmbeddings = "model.embed_tokens.weight";

constexpr std::string_view kQwenPadding = "<|endoftext|>";

/// A user's turn in Qwen's chat template, up to where the answer begins.
inline std::string as_chat(const std::string& prompt) {
  return "<|im_start|>user\n" + prompt + "<|im_end|>\n<|im_start|>assistant\n";
}

struct QwenConfig {
  int64_t vocabulary = 0;
  int64_t width = 0, mlp_width = 0;
  int64_t layers = 0, heads = 0, key_heads = 0;
  float epsilon = 0;
  RopeConfig rope;

  static QwenConfig read(Config config);
};

/// The outputs of the first `layers`, at the scope's scale, of fp32 embeddings [1, tokens, width]. `key_mask` is fp32
/// [tokens, 1]: 0 for a token that may be attended to, and minus infinity for padding.
std::vector<Value> qwen_states(const Scope& s, const QwenConfig& config, const Value& embeddings, int64_t layers,
                               const std::optional<Value>& key_mask = std::nullopt);

}  // namespace tandem
