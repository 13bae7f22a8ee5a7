// A checkpoint's own tokenizers, or where it has none the built-in ones.
#pragma once

#include "models/clip.h"
#include "text/subword_tokenizer.h"
#include "text/tokenizer.h"
#include "weights/checkpoint/checkpoint.h"

namespace tandem {

/// `index` is that of the text encoder. Each throws an InputError for a tokenizer with more tokens than its encoder
/// has.
std::shared_ptr<const Tokenizer> read_clip_tokenizer(const Checkpoint& checkpoint, size_t index,
                                                     const ClipConfig& encoder);
std::shared_ptr<const SubwordTokenizer> read_subword_tokenizer(const Checkpoint& checkpoint, size_t index,
                                                               Subwords kind, int64_t vocabulary);

}  // namespace tandem
