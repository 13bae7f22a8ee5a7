// T5's encoder, as transformers' T5EncoderModel, in the gated form of T5 1.1 and Flan-T5.
#pragma once

#include "base/config.h"
#include "graph/builder.h"

namespace tandem {

/// Among the component's tensors. Its rows are looked up on the host.
constexpr std::string_view kT5Embeddings = "shared.weight";

struct T5Config {
  int64_t vocabulary = 0;
  int64_t width = 0, mlp_width = 0;
  int64_t layers = 0, heads = 0, head_width = 0;
  /// Distances between tokens share a bias in this many buckets, the last of which begins before `max_distance`.
  int64_t buckets = 0, max_distance = 0;
  float epsilon = 0;

  static T5Config read(Config config);
};

/// The last hidden state, of fp32 embeddings [1, tokens, width]. No token is masked.
Value t5(const Scope& s, const T5Config& config, const Value& embeddings);

}  // namespace tandem
