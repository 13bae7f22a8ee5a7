// A reply that is put together from texts and files as it is sent, so that its size costs no memory.
#pragma once

#include <deque>

#include "server/http.h"

namespace tandem {

class ReplyParts {
 public:
  void add_text(std::string text);
  void add_file(std::shared_ptr<const File> file);
  /// The file is opened only when its turn comes.
  void add_base64(const std::filesystem::path& file);
  /// It is released just before the reply's last byte is sent, or when the caller hangs up.
  void keep(std::shared_ptr<void> hold) { hold_ = std::move(hold); }

  Reply into_reply(std::string type) &&;

 private:
  struct Part {
    /// Before any encoding.
    int64_t size = 0;
    std::string text;
    std::shared_ptr<const File> file;
    /// Of a file that goes as base64.
    std::filesystem::path path;
  };

  std::optional<std::string> next_piece();

  std::deque<Part> parts_;
  int64_t length_ = 0;
  int64_t text_bytes_ = 0;
  /// Within the first part.
  int64_t offset_ = 0;
  std::shared_ptr<void> hold_;
};

}  // namespace tandem
