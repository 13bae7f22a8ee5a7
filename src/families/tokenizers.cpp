#include "families/tokenizers.h"

#include "base/error.h"

namespace tandem {
namespace {

constexpr std::array kClipPadding = {"<|endoftext|>", "!"};

void check_size(const std::string& path, int64_t tokens, int64_t vocabulary) {
  if (tokens <= vocabulary) return;
  throw InputError("{}: the tokenizer has {} tokens, but its text encoder's vocab_size is {}", path, tokens,
                   vocabulary);
}

}  // namespace

std::shared_ptr<const Tokenizer> read_clip_tokenizer(const Checkpoint& checkpoint, size_t index,
                                                     const ClipConfig& encoder) {
  const std::string folder = kTokenizers.at(index);
  const auto file = [&](const char* name) { return checkpoint.text(folder + "/" + name); };
  const std::string path = checkpoint.folder() / folder;
  auto tokenizer =
      std::make_shared<Tokenizer>(TokenizerFiles{path, file("vocab.json"), file("merges.txt"),
                                                 file("tokenizer_config.json"), file("special_tokens_map.json")},
                                  kClipPadding.at(index));
  check_size(path, tokenizer->size(), encoder.vocabulary);
  return tokenizer;
}

std::shared_ptr<const SubwordTokenizer> read_subword_tokenizer(const Checkpoint& checkpoint, size_t index,
                                                               Subwords kind, int64_t vocabulary) {
  const std::string file = std::string(kTokenizers.at(index)) + "/tokenizer.json";
  const std::string path = checkpoint.folder() / file;
  const std::optional<std::string> json = checkpoint.text(file);
  auto tokenizer = json ? std::make_shared<const SubwordTokenizer>(*json, path) : SubwordTokenizer::builtin(kind);
  check_size(json ? path : checkpoint.folder().string(), tokenizer->size(), vocabulary);
  return tokenizer;
}

}  // namespace tandem
