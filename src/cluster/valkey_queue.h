// All that a cluster keeps in Valkey, and every command that it sends there. Valkey may lose any of it at any time.
// docs/clusters.md lists the keys. An order is a stream entry that asks for one image, and only the server adds and
// deletes orders. An order in the consumer group's pending list is leased: a worker renews the leases that it holds,
// and hands back the orders that it cannot run.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "cluster/valkey.h"

namespace tandem {

/// A worker's heartbeat, its lease on an order and the server's lock on the queue all expire after this long.
constexpr int kLeaseSeconds = 10;
/// Low enough that the reports on all orders fit in an inbox.
constexpr size_t kMaxOrders = 1024;
/// The server's inbox gets "pulse" (a heartbeat) and "farewell" (a worker deregisters), and about an order "picture",
/// "failure", "crash", "refusal" and "return". A worker's inbox is named by its id, and gets "load", "unload" and
/// "question" (a plan query).
constexpr std::string_view kServerInbox = "server";

/// An entry of a stream.
struct Message {
  Json head;
  /// Binary attachments, kept out of the JSON for speed.
  std::vector<std::string> blobs;
  /// The stream entry's id.
  std::string id;
};

/// For one thread. Its functions throw ValkeyError.
class ValkeyQueue {
 public:
  struct LeaseState {
    bool is_handed_back = false;
    bool has_lapsed = false;
  };

  explicit ValkeyQueue(ValkeyAddress address) : valkey_(std::move(address)) {}

  /// Called at start-up: a wrong password or certificate is an InputError. Other failures may be transient, and are
  /// ignored.
  void check_auth();

  /// An inbox keeps its latest messages, and expires a minute after the last was sent.
  void send(std::string_view inbox, const Message& message);
  /// Returns the oldest messages, which stay in the inbox until they are discarded.
  std::vector<Message> read(std::string_view inbox, size_t max_count, std::chrono::milliseconds timeout = {});
  void discard(std::string_view inbox, const std::vector<Message>& messages);

  // For the server.

  std::optional<std::string> server();
  void renew_server(const std::string& name);
  /// Returns the order's id.
  std::string post(const Message& order);
  void withdraw(const std::string& id);
  void withdraw_all();
  size_t count_orders();
  /// By order id. An order that no worker has read yet has no lease.
  std::map<std::string, LeaseState> leases();
  /// Deletes idle consumers, which Valkey would keep for ever. Returns false if one had just taken an order, which is
  /// lost.
  bool forget_idle_consumers();

  // For a worker.

  /// Returns an order that was handed back and is not `unwanted`, or else the next unread order.
  std::optional<Message> take(const std::string& worker, const std::set<std::string>& unwanted,
                              std::chrono::milliseconds timeout);
  /// Renews the leases on these orders, and returns the ids of those that have not been withdrawn.
  std::set<std::string> renew(const std::string& worker, const std::vector<std::string>& ids);
  void hand_back(const std::string& id);

 private:
  std::string add(Valkey::Command command, const Message& message);

  Valkey valkey_;
};

}  // namespace tandem
