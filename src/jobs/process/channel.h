// Messages between the server and its engine's process: JSON as CBOR, over a socket. Both ends are one build of Tandem,
// so the messages have no version.
//
// To the engine:  image, backlog, cancel, mode, query, close
// To the server:  hello, ready, plan, start, steps, picture, failure, answer, alive, fatal
#pragma once

#include <chrono>
#include <mutex>

#include "engine/options.h"
#include "formats/file.h"
#include "jobs/job.h"

namespace tandem {

/// Where the engine's process finds its end.
constexpr int kEngineDescriptor = 3;

/// The other end has gone, or has stalled in the middle of a message.
class ChannelClosed : public Error {
 public:
  ChannelClosed() : Error("the connection to the engine's process has closed") {}
};

/// Any thread may send, and one may receive.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// `fields` is an object, which gains the key "type". Its "blobs", a list of binaries, follow the CBOR as they
  /// are, which spares several copies of each picture.
  void send(std::string_view type, Json fields = Json::object());
  std::optional<Json> receive(std::chrono::milliseconds timeout);

 private:
  void write(std::string_view bytes);
  void read(std::span<std::byte> target);

  Descriptor socket_;
  std::mutex sending_;
};

Json to_binary(std::string_view bytes);
std::string_view bytes_of(const Json& binary);

/// {"request": ..., "blobs": [the content of each attachment], "files": those that are given}
Json pack(Request request, const ResolvedFiles& files);
Request unpack(const Json& message);
ResolvedFiles files_in(const Json& message);

}  // namespace tandem
