// All that a cluster keeps in Valkey, and every command that it sends there. Valkey may lose any of it at any time.
// docs/clusters.md lists the keys. Only the server adds and deletes orders. To be pending is to be leased: a worker
// renews what it holds, and hands back what it cannot make.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "cluster/valkey.h"

namespace tandem {

/// A worker, its hold on an order, or a server's on the queue, is over when it has not been renewed for this long.
constexpr int kLeaseSeconds = 10;
/// With their reports, they must fit in a box.
constexpr size_t kMaxOrders = 1024;
/// For reports: "pulse", "farewell", and of an order "picture", "failure", "crash", "refusal" and "return".
/// A worker's box has its id for a name, and gets "load", "unload" and "question".
constexpr std::string_view kServerInbox = "server";

/// An entry of a stream.
struct Message {
  Json head;
  /// Files, which JSON would only slow.
  std::vector<std::string> blobs;
  /// Valkey's name for it.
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

  /// For the start of a program: a wrong password or certificate is an InputError. Any other trouble may pass.
  void check_auth();

  /// A box keeps its latest letters, until a minute after the last.
  void send(std::string_view inbox, const Message& message);
  /// The oldest, which stay until they are discarded.
  std::vector<Message> read(std::string_view inbox, size_t max_count, std::chrono::milliseconds timeout = {});
  void discard(std::string_view inbox, const std::vector<Message>& messages);

  // For the server.

  std::optional<std::string> server();
  void renew_server(const std::string& name);
  /// Gives its id.
  std::string post(const Message& order);
  void withdraw(const std::string& id);
  void withdraw_all();
  size_t count_orders();
  /// By order. One that no worker has yet read has none.
  std::map<std::string, LeaseState> leases();
  /// Valkey would keep every name that a worker ever had. False if one took an order just then, which is lost.
  bool forget_idle_consumers();

  // For a worker.

  /// One that another worker has handed back and that is not `unwanted`, or else the next that none has read.
  std::optional<Message> take(const std::string& worker, const std::set<std::string>& unwanted,
                              std::chrono::milliseconds timeout);
  /// Gives those that have not been withdrawn.
  std::set<std::string> renew(const std::string& worker, const std::vector<std::string>& ids);
  void hand_back(const std::string& id);

 private:
  std::string add(Valkey::Command command, const Message& message);

  Valkey valkey_;
};

}  // namespace tandem
