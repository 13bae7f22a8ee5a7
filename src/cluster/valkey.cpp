#include "cluster/valkey.h"

#include <hiredis/hiredis.h>

#include <array>

#include "base/bytes.h"
#include "base/text.h"

namespace tandem {
namespace {

Json to_json(const redisReply& reply) {
  switch (reply.type) {
    case REDIS_REPLY_INTEGER: return reply.integer;
    case REDIS_REPLY_STATUS:
    case REDIS_REPLY_STRING: return std::string(reply.str, reply.len);
    case REDIS_REPLY_ERROR: return {{"error", std::string(reply.str, reply.len)}};
    case REDIS_REPLY_ARRAY: {
      Json items = Json::array();
      for (const redisReply* item : std::span(reply.element, reply.elements)) items.push_back(to_json(*item));
      return items;
    }
    default: return nullptr;
  }
}

std::string error_in(const Json& reply) { return reply.is_object() ? reply.at("error") : ""; }

}  // namespace

void Valkey::release(redisReader* reader) { redisReaderFree(reader); }

Json Valkey::call(const Command& command, std::string_view ignored_error) {
  Json reply;
  try {
    if (!connection_) connect();
    reply = exchange(command);
  } catch (const ValkeyError&) {
    connection_.reset();
    throw;
  }
  const std::string error = error_in(reply);
  if (error.empty()) return reply;
  if (!ignored_error.empty() && error.starts_with(ignored_error)) return nullptr;
  if (error.starts_with("OOM")) {
    connection_.reset();  // Valkey would keep the buffer that it read the command into, and stay full.
    throw ValkeyFull("Valkey at {} is full; raise its maxmemory", address_.endpoint);
  }
  throw ValkeyCommandError("Valkey at {} refused {}: {}", address_.endpoint, command.front(), error);
}

void Valkey::connect() {
  connection_.emplace(address_);
  *reader_.out() = redisReaderCreate();
  const auto check = [&](const Command& command, std::string_view advice) {
    const std::string error = error_in(exchange(command));
    if (error.empty()) return;
    // A Valkey that is full of clients, or is loading its data, will be ready later.
    if (error.starts_with("LOADING") || error.starts_with("ERR max number"))
      throw ValkeyError("Valkey at {} is not ready: {}", address_.endpoint, error);
    throw ValkeyAuthError("Valkey at {} says {}; {}", address_.endpoint, quote(error), advice);
  };
  constexpr std::string_view kAdvice = "give its password in the URL or in TANDEM_QUEUE_PASSWORD";
  if (!address_.password.empty()) check({"AUTH", address_.user, address_.password}, kAdvice);
  check({"PING"}, kAdvice);
  if (address_.database != 0) check({"SELECT", std::to_string(address_.database)}, "choose another database");
}

Json Valkey::exchange(const Command& command) {
  std::vector<const char*> words;
  std::vector<size_t> sizes;
  for (const std::string_view word : command) {
    words.push_back(word.data());
    sizes.push_back(word.size());
  }
  Handle<char*, redisFreeCommand> text;
  const long long size = redisFormatCommandArgv(text.out(), static_cast<int>(words.size()), words.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  connection_->send({text.get(), static_cast<size_t>(size)});

  Handle<void*, freeReplyObject> reply;
  for (std::array<char, 64 * kKiB> piece; !reply;) {
    redisReaderFeed(reader_.get(), piece.data(), connection_->receive(piece));
    if (redisReaderGetReply(reader_.get(), reply.out()) != REDIS_OK)
      throw ValkeyError("what answers at {} is no Valkey: {}", address_.endpoint, std::string(reader_.get()->errstr));
  }
  return to_json(*static_cast<const redisReply*>(reply.get()));
}

}  // namespace tandem
