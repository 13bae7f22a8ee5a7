#include "cluster/valkey_queue.h"

#include <thread>

#include "base/log.h"

namespace tandem {
namespace {

// The number is the format's version.
constexpr std::string_view kOrders = "tandem:2:orders";
constexpr std::string_view kServer = "tandem:2:server";
std::string key_of(std::string_view inbox) { return formatted("tandem:2:box:{}", inbox); }

constexpr std::string_view kInboxExpirySeconds = "60";
constexpr std::string_view kGroup = "workers";
/// The consumer that orders are handed back to. Workers' consumer names have a prefix, so none can collide with it.
constexpr std::string_view kHandBackConsumer = "nobody";
std::string consumer(const std::string& worker) { return "worker:" + worker; }

const std::string lease_ms = std::to_string(1000 * kLeaseSeconds);
/// More entries than any stream has.
const std::string max_entries = std::to_string(2 * kMaxOrders);

/// [id, ["head", JSON, "blob", bytes, ...]]. A head that is no JSON fails when it is used.
Message to_message(Json& entry) {
  Json& fields = entry.at(1);
  Message message{.head = Json::parse(fields.at(1).get_ref<std::string&>(), nullptr, /*allow_exceptions=*/false),
                  .id = entry.at(0)};
  for (size_t i = 3; i < fields.size(); i += 2) message.blobs.push_back(std::move(fields[i].get_ref<std::string&>()));
  return message;
}

}  // namespace

void ValkeyQueue::check_auth() {
  try {
    valkey_.call({"PING"});
  } catch (const ValkeyAuthError& refusal) {
    throw InputError("--queue: {}", refusal.what());
  } catch (const ValkeyError& error) {
    log::debug("{}", error.what());
  }
}

std::string ValkeyQueue::add(Valkey::Command command, const Message& message) {
  const std::string head = to_text(message.head);
  command.insert(command.end(), {"*", "head", head});
  for (const std::string& blob : message.blobs) command.insert(command.end(), {"blob", blob});
  return valkey_.call(command);
}

void ValkeyQueue::send(std::string_view inbox, const Message& message) {
  add({"XADD", key_of(inbox), "MAXLEN", max_entries}, message);
  valkey_.call({"EXPIRE", key_of(inbox), kInboxExpirySeconds});
}

std::vector<Message> ValkeyQueue::read(std::string_view inbox, size_t max_count, std::chrono::milliseconds timeout) {
  const std::string count = std::to_string(max_count);
  Json reply = timeout.count() == 0 ? valkey_.call({"XREAD", "COUNT", count, "STREAMS", key_of(inbox), "0"})
                                    : valkey_.call({"XREAD", "COUNT", count, "BLOCK", std::to_string(timeout.count()),
                                                    "STREAMS", key_of(inbox), "0"});
  std::vector<Message> messages;
  for (Json& stream : reply) std::ranges::transform(stream.at(1), std::back_inserter(messages), to_message);
  return messages;
}

void ValkeyQueue::discard(std::string_view inbox, const std::vector<Message>& messages) {
  const std::string key = key_of(inbox);
  Valkey::Command command = {"XDEL", key};
  for (const Message& message : messages) command.emplace_back(message.id);
  if (!messages.empty()) valkey_.call(command);
}

std::optional<std::string> ValkeyQueue::server() {
  const Json name = valkey_.call({"GET", kServer});
  return name.is_null() ? std::nullopt : std::optional(name.get<std::string>());
}

void ValkeyQueue::renew_server(const std::string& name) { valkey_.call({"SET", kServer, name, "PX", lease_ms}); }

std::string ValkeyQueue::post(const Message& order) { return add({"XADD", kOrders}, order); }

// An entry that is deleted stays pending until it is acknowledged too.
void ValkeyQueue::withdraw(const std::string& id) {
  valkey_.call({"XDEL", kOrders, id});
  valkey_.call({"XACK", kOrders, kGroup, id});
}

// Deleting the stream would take its group too, and fail every worker's read.
void ValkeyQueue::withdraw_all() { valkey_.call({"XTRIM", kOrders, "MAXLEN", "0"}); }

size_t ValkeyQueue::count_orders() { return valkey_.call({"XLEN", kOrders}); }

std::map<std::string, ValkeyQueue::LeaseState> ValkeyQueue::leases() {
  const Json pending = valkey_.call({"XPENDING", kOrders, kGroup, "-", "+", max_entries}, "NOGROUP");
  if (pending.is_null()) valkey_.call({"XGROUP", "CREATE", kOrders, kGroup, "0", "MKSTREAM"});
  std::map<std::string, LeaseState> leases;
  for (const Json& entry : pending) {
    const bool is_handed_back = entry.at(1) == kHandBackConsumer;
    leases[entry.at(0)] = {is_handed_back, !is_handed_back && entry.at(2) > 1000 * kLeaseSeconds};
  }
  return leases;
}

bool ValkeyQueue::forget_idle_consumers() {
  int64_t lost = 0;
  // Each is ["name", NAME, "pending", COUNT, "idle", MILLISECONDS, ...].
  for (const Json& each : valkey_.call({"XINFO", "CONSUMERS", kOrders, kGroup}, "ERR no such key")) {
    if (each.at(3) != 0 || each.at(5) < 1000 * kLeaseSeconds) continue;
    lost += valkey_.call({"XGROUP", "DELCONSUMER", kOrders, kGroup, each.at(1).get<std::string>()}).get<int64_t>();
  }
  return lost == 0;
}

std::optional<Message> ValkeyQueue::take(const std::string& worker, const std::set<std::string>& unwanted,
                                         std::chrono::milliseconds timeout) {
  const Json handed_back =
      valkey_.call({"XPENDING", kOrders, kGroup, "-", "+", max_entries, kHandBackConsumer}, "NOGROUP");
  if (handed_back.is_null()) {  // The server has not created the group yet.
    std::this_thread::sleep_for(timeout);
    return std::nullopt;
  }
  for (const Json& entry : handed_back) {
    const std::string id = entry.at(0);
    if (unwanted.contains(id)) continue;
    // A claim resets the idle time, so of two workers only the first finds it idle enough.
    Json won = valkey_.call({"XCLAIM", kOrders, kGroup, consumer(worker), lease_ms, id});
    if (!won.empty()) return to_message(won.at(0));
  }
  Json reply = valkey_.call({"XREADGROUP", "GROUP", kGroup, consumer(worker), "COUNT", "1", "BLOCK",
                             std::to_string(timeout.count()), "STREAMS", kOrders, ">"});
  return reply.is_null() ? std::nullopt : std::optional(to_message(reply.at(0).at(1).at(0)));
}

std::set<std::string> ValkeyQueue::renew(const std::string& worker, const std::vector<std::string>& ids) {
  if (ids.empty()) return {};
  const std::string name = consumer(worker);
  Valkey::Command command = {"XCLAIM", kOrders, kGroup, name, "0"};
  command.insert(command.end(), ids.begin(), ids.end());
  command.emplace_back("JUSTID");
  const Json kept = valkey_.call(command, "NOGROUP");
  return kept.is_null() ? std::set<std::string>() : kept.get<std::set<std::string>>();
}

void ValkeyQueue::hand_back(const std::string& id) {
  valkey_.call({"XCLAIM", kOrders, kGroup, kHandBackConsumer, "0", id, "IDLE", lease_ms, "JUSTID"}, "NOGROUP");
}

}  // namespace tandem
