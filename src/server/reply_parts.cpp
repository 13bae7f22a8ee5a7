#include "server/reply_parts.h"

#include "base/shape.h"
#include "formats/base64.h"

namespace tandem {
namespace {

/// A multiple of 3, so that only a file's last piece of base64 is padded.
constexpr int64_t kPieceBytes = kFreeBytes / 4 * 3;

}  // namespace

void ReplyParts::add_text(std::string text) {
  length_ += std::ssize(text);
  text_bytes_ += std::ssize(text);
  parts_.push_back({.size = std::ssize(text), .text = std::move(text)});
}

void ReplyParts::add_file(std::shared_ptr<const File> file) {
  const int64_t size = file->size();
  length_ += size;
  parts_.push_back({.size = size, .file = std::move(file)});
}

void ReplyParts::add_base64(const std::filesystem::path& file) {
  const int64_t size = File::open(file).size();
  length_ += 4 * ceil_div(size, 3);
  parts_.push_back({.size = size, .path = file});
}

std::optional<std::string> ReplyParts::next_piece() {
  if (parts_.empty()) return std::nullopt;
  Part& part = parts_.front();
  if (!part.path.empty() && !part.file) part.file = std::make_shared<const File>(File::open(part.path));
  std::string piece(std::min(part.size - offset_, kPieceBytes), '\0');
  if (part.file) {
    part.file->read(offset_, std::as_writable_bytes(std::span(piece)));
  } else {
    part.text.copy(piece.data(), piece.size(), offset_);
  }
  offset_ += std::ssize(piece);
  if (!part.path.empty()) piece = encode_base64(piece);
  if (offset_ == part.size) {
    parts_.pop_front();
    offset_ = 0;
  }
  if (parts_.empty()) hold_ = nullptr;
  return piece;
}

Reply ReplyParts::into_reply(std::string type) && {
  const auto parts = std::make_shared<ReplyParts>(std::move(*this));
  return {.type = std::move(type),
          .stream = [parts] { return parts->next_piece(); },
          .length = parts->length_,
          .stream_bytes = parts->text_bytes_};
}

}  // namespace tandem
