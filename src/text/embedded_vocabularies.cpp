// ccache:disable, because it cannot see what the assembler includes.
#include "text/embedded_vocabularies.h"

#define ZLIB_CONST
#include <zlib.h>

#include <span>

#include "base/embed.h"
#include "base/error.h"
#include "base/handle.h"

// The gzip files that cmake/vocabulary.cmake names.
TANDEM_EMBED(tandem_clip_gzip, TANDEM_CLIP_GZIP);
TANDEM_EMBED(tandem_t5_gzip, TANDEM_T5_GZIP);
TANDEM_EMBED(tandem_qwen_gzip, TANDEM_QWEN_GZIP);

namespace tandem {
namespace {

/// The first `bytes` of a gzip file's content.
std::string inflate_start(std::span<const Bytef> gzip, uInt bytes) {
  constexpr int kGzipWindow = 16 + MAX_WBITS;
  std::string text(bytes, '\0');
  z_stream stream{.next_in = gzip.data(),
                  .avail_in = static_cast<uInt>(gzip.size()),
                  .next_out = reinterpret_cast<Bytef*>(text.data()),
                  .avail_out = bytes};
  const Handle<z_stream*, inflateEnd> owner(&stream);
  if (inflateInit2(&stream, kGzipWindow) != Z_OK || inflate(&stream, Z_SYNC_FLUSH) < Z_OK || stream.avail_out != 0) {
    throw Error("a compiled-in vocabulary is damaged; install environment/wheels.txt again and rebuild");
  }
  return text;
}

std::string inflate_all(std::span<const Bytef> gzip) {
  // A gzip file ends with its content's size, low byte first.
  const auto size = gzip.last<4>();
  return inflate_start(gzip, size[0] | size[1] << 8 | size[2] << 16 | size[3] << 24);
}

}  // namespace

std::string embedded_clip_merges() {
  // CLIP uses only the file's first merges, which follow a line of header.
  constexpr int kMerges = 48894;
  constexpr uInt kEnoughBytes = 600'000;
  const std::string text = inflate_start({tandem_clip_gzip, tandem_clip_gzip_end}, kEnoughBytes);
  const size_t begin = text.find('\n') + 1;
  size_t end = begin;
  for (int i = 0; i < kMerges; ++i) end = text.find('\n', end) + 1;
  return text.substr(begin, end - begin);
}

std::string embedded_t5_tokenizer_json() { return inflate_all({tandem_t5_gzip, tandem_t5_gzip_end}); }

std::string embedded_qwen_tokenizer_json() { return inflate_all({tandem_qwen_gzip, tandem_qwen_gzip_end}); }

}  // namespace tandem
