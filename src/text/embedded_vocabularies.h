// The vocabulary files that are compiled in. Each call inflates its file anew.
#pragma once

#include <string>

namespace tandem {

/// The lines of merges that CLIP uses.
std::string embedded_clip_merges();
std::string embedded_t5_tokenizer_json();
std::string embedded_qwen_tokenizer_json();

}  // namespace tandem
