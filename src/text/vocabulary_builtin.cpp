#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "base/handle.h"
#include "text/vocabulary.h"

// The gzip file that cmake/vocabulary.cmake found.
asm(".pushsection .rodata\n"
    "tandem_clip_vocabulary_begin:\n"
    ".incbin \"" TANDEM_CLIP_VOCABULARY
    "\"\n"
    "tandem_clip_vocabulary_end:\n"
    ".popsection");
extern "C" [[gnu::visibility("hidden")]] const Bytef tandem_clip_vocabulary_begin[], tandem_clip_vocabulary_end[];

namespace tandem {
namespace {

/// CLIP uses only the file's first merges, which follow a line of header.
constexpr int kMerges = 48894;
constexpr size_t kEnoughBytes = 600'000;

std::string inflate_start_of_file() {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  std::string text(kEnoughBytes, '\0');
  z_stream stream{.next_in = tandem_clip_vocabulary_begin,
                  .avail_in = static_cast<uInt>(tandem_clip_vocabulary_end - tandem_clip_vocabulary_begin),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = kEnoughBytes};
  const Handle<z_stream*, inflateEnd> owner(&stream);
  if (inflateInit2(&stream, kGzipWindow) != Z_OK || inflate(&stream, Z_SYNC_FLUSH) != Z_OK || stream.avail_out != 0) {
    throw Error("the compiled-in vocabulary is damaged; install open_clip_torch again and rebuild");
  }
  return text;
}

Vocabulary make_builtin() {
  const std::string text = inflate_start_of_file();
  const size_t begin = text.find('\n') + 1;
  size_t end = begin;
  for (int i = 0; i < kMerges; ++i) end = text.find('\n', end) + 1;
  return Vocabulary::derive(std::string_view(text).substr(begin, end - begin));
}

}  // namespace

std::shared_ptr<const Vocabulary> Vocabulary::builtin() {
  static const auto vocabulary = std::make_shared<const Vocabulary>(make_builtin());
  return vocabulary;
}

}  // namespace tandem
