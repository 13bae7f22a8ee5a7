// A server's leases and its workers' queues, around a real valkey-server that each test starts for itself.
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/log.h"
#include "cluster/lease_table.h"
#include "cluster/worker_queue.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

/// Ends a wait that would never end.
constexpr double kHungSeconds = 120;

void until(const std::function<bool()>& condition) {
  for (const Stopwatch watch; !condition(); std::this_thread::sleep_for(1ms)) {
    if (watch.seconds() > kHungSeconds) throw Error("it never happened");
  }
}

class ValkeyProcess {
 public:
  explicit ValkeyProcess(const fs::path& folder) {
    const std::string port = std::to_string(reserve_port());
    address = {.endpoint = "127.0.0.1:" + port};
    const fs::path pinned = test::source_folder() / ".env/bin/valkey-server";
    const std::string program = fs::exists(pinned) ? pinned : pinned.filename();
    const fs::path log = folder / "valkey.log";
    test::write_file(log, "");
    pid_ = fork();
    if (pid_ < 0) throw Error("cannot start {}", program);
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      execlp(program.c_str(), program.c_str(), "--bind", "127.0.0.1", "--port", port.c_str(), "--dir", folder.c_str(),
             "--save", "", "--logfile", log.c_str(), nullptr);
      _exit(1);
    }
    until([&] {
      if (waitpid(pid_, nullptr, WNOHANG) != 0) throw Error("{} did not start: {}", program, test::read_file(log));
      return test::read_file(log).find("Ready to accept connections") != std::string::npos;
    });
  }
  ValkeyProcess(const ValkeyProcess&) = delete;
  ValkeyProcess& operator=(const ValkeyProcess&) = delete;
  ~ValkeyProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    close(reservation_);
  }

  ValkeyAddress address;

 private:
  /// A socket that is bound but does not listen keeps its port from other tests, and still lets Valkey listen there.
  int reserve_port() const {
    const int on = 1;
    setsockopt(reservation_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof local;
    auto* name = reinterpret_cast<sockaddr*>(&local);
    if (bind(reservation_, name, size) != 0 || getsockname(reservation_, name, &size) != 0) throw Error("no free port");
    return ntohs(local.sin_port);
  }

  int reservation_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  pid_t pid_ = 0;
};

/// The server has the miniature under the name "ours".
class RequestCodecs : public testing::Test {
 protected:
  RequestCodecs() { log::set_level(log::Level::Warning); }

  static EngineOptions with_model(const std::string& name, const fs::path& folder) {
    return {.checkpoint = {.model = name}, .aliases = Aliases{{{ModelKind::Checkpoint, name}, folder}}};
  }

  const test::TempFolder temp;
  const test::ScopedEnvironment cache{"XDG_CACHE_HOME", temp / "cache"};
  const test::ScopedEnvironment offline{"HF_HUB_OFFLINE", "1"};
  RequestCodec codec{with_model("ours", test::miniature_folder())};
};

TEST_F(RequestCodecs, AWorkerFindsTheModelByItsContent) {
  const auto photo = std::make_shared<const std::string>("any\0bytes", 9);
  const Message order =
      codec.pack({.prompt = "a red circle", .steps = 3, .model = "ours", .image = Attachment{"photo", photo}});
  EXPECT_THAT(to_text(order.head), testing::Not(HasSubstr(test::miniature_folder().string())));

  const fs::path copy = temp / "copy";
  fs::copy(test::miniature_folder(), copy, fs::copy_options::recursive);
  const auto [request, files] = RequestCodec(with_model("theirs", copy)).unpack(order);
  EXPECT_EQ(request.prompt, "a red circle");
  EXPECT_EQ(request.steps, 3);
  EXPECT_EQ(*request.image.value().content, *photo);
  EXPECT_EQ(files.at({ModelKind::Checkpoint, "ours"}), copy.string());

  Json config = Json::parse(test::read_file(copy / "unet/config.json"));
  config["norm_eps"] = 0.5;
  test::write_file(copy / "unet/config.json", config.dump());
  EXPECT_THROWS(UnknownName, RequestCodec(with_model("ours", copy)).unpack(order), "with the content of");
}

class LeaseTables : public RequestCodecs {
 protected:
  LeaseTables() { join("one"); }

  void join(const std::string& worker) { registry.on_message(worker, worker, {.state = EngineState::Ready}); }

  std::string submit(int count) { return queue.submit({.request = {.prompt = "x", .seed = 100, .count = count}}).id; }

  bool is_active(const std::string& id) { return !queue.history().summary(owner, id).has_ended(); }

  /// One round of the server's loop.
  void poll() {
    const std::vector<Message> reports = valkey.read(kServerInbox, kMaxOrders);
    for (const Message& report : reports) table.on_message(report);
    valkey.discard(kServerInbox, reports);
    table.reconcile();
    table.post("");
  }

  /// Polls until there is an order for the worker.
  Message take(const std::string& worker) {
    std::optional<Message> order;
    until([&] {
      poll();
      return (order = valkey.take(worker, {}, 1ms)).has_value();
    });
    return *order;
  }

  /// Gives a worker's queue the image of an order.
  Lease accept(WorkerQueue& held, const Message& order) {
    const Lease lease{.job = order.head.at("job"), .position = order.head.at("position"), .id = order.id};
    held.hold(order.id);
    held.offer({lease, codec.unpack(order).first});
    return lease;
  }

  static void send_report(WorkerQueue& held, ValkeyQueue& link, const std::string& worker) {
    const std::shared_ptr<const Message> next = held.next_report(1ms);
    if (!next) return;
    Message report = *next;
    report.head.update({{"worker", worker}, {"name", worker}});
    link.send(kServerInbox, report);
    held.sent();
  }

  const std::string owner{kDefaultKey};
  const ValkeyProcess process{temp.path()};
  EventLog events;
  StatusStore status{events, {}};
  WorkerRegistry registry{status};
  Queue queue{{temp / "data"}, events, {}, std::identity()};
  ValkeyQueue valkey{process.address};
  LeaseTable table{queue, valkey, codec, registry};
};

TEST_F(LeaseTables, TwoWorkersMakeEachImageOnce) {
  constexpr int kImages = 12;
  std::atomic<int> made = 0;
  // As in a real worker, taking orders, drawing and reporting each have a thread.
  const auto work = [&](const std::stop_token& stop, const std::string& worker) {
    WorkerQueue held(status);
    held.set_backlog(1);
    const std::jthread engine([&] {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
        const std::optional<LeasedImage> image = held.claim(/*idle=*/true);
        if (!image) continue;
        ++made;
        held.begin(image->lease);
        held.complete(image->lease, std::to_string(*image->request.seed), Json::object());
      }
    });
    const std::jthread reporter([&] {
      for (ValkeyQueue link(process.address); !stop.stop_requested();) send_report(held, link, worker);
    });
    for (ValkeyQueue link(process.address); !stop.stop_requested();) {
      if (!held.wait_for_room(1ms)) continue;
      if (const std::optional<Message> order = link.take(worker, {}, 1ms)) accept(held, *order);
    }
  };
  join("two");
  status.change([](EngineStatus& engine) { engine.state = EngineState::Ready; });
  const std::string id = submit(kImages);
  poll();
  {
    const std::array workers = {std::jthread(work, "one"), std::jthread(work, "two")};
    until([&] {
      poll();
      return !is_active(id);
    });
  }
  const Job job = queue.history().get(owner, id);
  ASSERT_EQ(job.status, Status::Done);
  for (int i = 0; i < kImages; ++i)
    EXPECT_EQ(read_text(queue.history().file_of(job, i), kKiB), std::to_string(100 + i));
  EXPECT_EQ(made, kImages);
  EXPECT_EQ(valkey.count_orders(), 0);
}

TEST_F(LeaseTables, AnOrderThatValkeyLosesIsPostedAgainWithoutBlame) {
  const std::string id = submit(1);
  take("one");
  Valkey(process.address).call({"FLUSHALL"});
  const Message again = take("one");
  EXPECT_EQ(again.head.at("job"), id);
  EXPECT_EQ(again.head.at("suspect"), false);
}

TEST_F(LeaseTables, AnImageThatCrashedAWorkerComesBackAsASuspect) {
  submit(1);
  WorkerQueue held(status);
  const Message first = take("one");
  EXPECT_EQ(first.head.at("suspect"), false);
  held.report_crash(accept(held, first), "it was killed");
  send_report(held, valkey, "one");
  EXPECT_EQ(take("one").head.at("suspect"), true);
}

TEST_F(LeaseTables, ARefusedOrderGoesToAnotherWorker) {
  join("two");
  const std::string id = submit(1);
  WorkerQueue held(status);
  const Message order = take("one");
  held.fail(accept(held, order), ApiError(ErrorCode::DoesNotFit, "too large"));
  valkey.hand_back(order.id);
  send_report(held, valkey, "one");
  poll();
  EXPECT_TRUE(is_active(id));
  EXPECT_FALSE(valkey.take("one", held.refused(), 1ms));
  EXPECT_EQ(take("two").id, order.id);
}

TEST_F(LeaseTables, CancellingAJobWithdrawsItsOrder) {
  const std::string id = submit(1);
  const Message order = take("one");
  EXPECT_THAT(valkey.renew("one", {order.id}), ElementsAre(order.id));
  queue.cancel(owner, id);
  poll();
  EXPECT_THAT(valkey.renew("one", {order.id}), ElementsAre());
  EXPECT_EQ(valkey.count_orders(), 0);
}

}  // namespace
}  // namespace tandem
