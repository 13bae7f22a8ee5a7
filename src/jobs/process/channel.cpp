#include "jobs/process/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>

#include "request/fields.h"
#include "request/json.h"

namespace tandem {

void Channel::send(std::string_view type, Json fields) {
  const Json blobs = std::exchange(fields["blobs"], Json::array());
  for (const Json& blob : blobs) fields["blobs"].push_back(blob.get_binary().size());
  fields["type"] = type;
  std::string frame(sizeof(uint64_t), 0);
  Json::to_cbor(fields, frame);
  const uint64_t length = frame.size() - sizeof length;
  std::memcpy(frame.data(), &length, sizeof length);

  const std::scoped_lock lock(sending_);
  write(frame);
  for (const Json& blob : blobs) write(bytes_of(blob));
}

void Channel::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count <= 0) throw ChannelClosed();
    bytes.remove_prefix(count);
  }
}

std::optional<Json> Channel::receive(std::chrono::milliseconds timeout) {
  pollfd descriptor{socket_.get(), POLLIN};
  if (poll(&descriptor, 1, static_cast<int>(timeout.count())) <= 0) return std::nullopt;
  uint64_t length = 0;
  read(std::as_writable_bytes(std::span(&length, 1)));
  std::string frame(length, 0);
  read(std::as_writable_bytes(std::span(frame)));
  Json message = Json::from_cbor(frame);
  for (Json& blob : message.at("blobs")) {
    std::vector<uint8_t> bytes(blob.get<size_t>());
    read(std::as_writable_bytes(std::span(bytes)));
    blob = Json::binary(std::move(bytes));
  }
  return message;
}

void Channel::read(std::span<std::byte> target) {
  while (!target.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(socket_.get(), target.data(), target.size()));
    if (count <= 0) throw ChannelClosed();
    target = target.subspan(count);
  }
}

Json to_binary(std::string_view bytes) { return Json::binary(std::vector<uint8_t>(bytes.begin(), bytes.end())); }

std::string_view bytes_of(const Json& binary) {
  return {reinterpret_cast<const char*>(binary.get_binary().data()), binary.get_binary().size()};
}

Json pack(Request request, const ResolvedFiles& files) {
  Json message = {{"request", to_json(request)}, {"files", files ? Json(*files) : Json()}};
  for (const auto& [field, file] : attachments_of(request)) message["blobs"].push_back(to_binary(*file->content));
  return message;
}

Request unpack(const Json& message) {
  return request_from(message.at("request"),
                      [&](size_t index) { return std::string(bytes_of(message.at("blobs").at(index))); });
}

ResolvedFiles files_in(const Json& message) {
  const Json& files = message.at("files");
  return files.is_null() ? ResolvedFiles() : files.get<Aliases>();
}

}  // namespace tandem
