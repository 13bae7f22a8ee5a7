#include "server/http.h"

// The default of 5 turns a burst of clients away for a second at a time.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <csignal>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"

namespace tandem {
namespace {

using Outcome = httplib::Server::HandlerResponse;

constexpr size_t kMaxParts = 64;
constexpr int kIoTimeoutSeconds = 30;

/// Replaces httplib's thread pool, in which a quick call can be left queued behind one that blocks for minutes.
class ThreadPerConnection : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> task) override {
    const std::scoped_lock lock(mutex_);
    if (running_ == kMaxConnections) return false;
    try {
      std::thread([this, task = std::move(task)] {
        task();
        const std::scoped_lock done(mutex_);
        --running_;
        ended_.notify_all();
      }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    ++running_;
    return true;
  }

  void shutdown() override {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return running_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  int running_ = 0;
};

HttpCall call_of(const httplib::Request& request) {
  HttpCall call{request.method, request.path, request.remote_addr, {request.params.begin(), request.params.end()}};
  for (const auto& [name, value] : request.headers) call.headers.emplace(to_lower(name), value);
  call.is_abandoned = request.is_connection_closed;
  return call;
}

void send(Reply reply, httplib::Response& response) {
  response.status = reply.status;
  for (const auto& [name, value] : reply.headers) response.set_header(name, value);
  if (!reply.stream) {
    if (!reply.type.empty()) response.set_content(std::move(reply.body), reply.type);
    return;
  }
  response.set_chunked_content_provider(reply.type, [next = std::move(reply.stream)](size_t, httplib::DataSink& sink) {
    const std::optional<std::string> piece = next();
    if (!piece) sink.done();
    return !piece || piece->empty() || sink.write(piece->data(), piece->size());
  });
}

std::atomic<int64_t> body_bytes_in_flight = 0;

/// One call's share of `body_bytes_in_flight`.
class BodyBudget {
 public:
  BodyBudget() = default;
  BodyBudget(const BodyBudget&) = delete;
  BodyBudget& operator=(const BodyBudget&) = delete;
  ~BodyBudget() { body_bytes_in_flight -= own_; }

  bool take(size_t bytes) {
    own_ += static_cast<int64_t>(bytes);
    is_exhausted_ = (body_bytes_in_flight += static_cast<int64_t>(bytes)) > kMaxBodyBytesInFlight;
    return !is_exhausted_;
  }
  bool is_exhausted() const { return is_exhausted_; }

 private:
  int64_t own_ = 0;
  bool is_exhausted_ = false;
};

bool read_body(const httplib::Request& request, const httplib::ContentReader& reader, BodyBudget& budget,
               HttpCall& call) {
  const auto receive = [&](const char* data, size_t size) {
    (call.parts && !call.parts->empty() ? call.parts->back().content : call.body).append(data, size);
    return budget.take(size);
  };
  if (!request.is_multipart_form_data()) return reader(receive);
  call.parts.emplace();
  const auto begin_part = [&](const httplib::FormData& part) {
    call.parts->push_back({part.name});
    return call.parts->size() <= kMaxParts;
  };
  return reader(begin_part, receive);
}

void connect(httplib::Server& server, Responder& responder) {
  const auto is_refused = [&responder](const httplib::Request& request, httplib::Response& response) {
    const HttpCall call = call_of(request);
    std::optional<Reply> refusal = responder.check_headers(call);
    if (!refusal && request.get_header_value_u64("Content-Length") > kMaxBodyBytes) {
      refusal = responder.malformed(call, httplib::PayloadTooLarge_413);
    }
    if (refusal) send(*refusal, response);
    return refusal.has_value();
  };
  server.set_pre_routing_handler(
      [is_refused, &responder](const httplib::Request& request, httplib::Response& response) {
        // After a DELETE that states no length, httplib takes the connection's next call for its body.
        if (request.method == "DELETE" && !request.has_header("Content-Length"))
          response.set_header("Connection", "close");
        if (is_refused(request, response)) return Outcome::Handled;
        if (request.method == "POST" || request.method == "PUT") return Outcome::Unhandled;
        HttpCall call = call_of(request);
        send(responder.respond(call), response);
        return Outcome::Handled;
      });

  const auto with_body = [&responder](const httplib::Request& request, httplib::Response& response,
                                      const httplib::ContentReader& reader) {
    HttpCall call = call_of(request);
    BodyBudget budget;
    if (read_body(request, reader, budget, call)) return send(responder.respond(call), response);
    response.status =
        std::max<int>(response.status, budget.is_exhausted() ? httplib::TooManyRequests_429 : httplib::BadRequest_400);
  };
  server.Post(".*", with_body).Put(".*", with_body);
  server.set_error_handler([&responder](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return Outcome::Unhandled;
    send(responder.malformed(call_of(request), response.status), response);
    return Outcome::Handled;
  });
}

}  // namespace

struct HttpServer::Impl {
  httplib::Server server;
  std::jthread listener;
};

HttpServer::HttpServer(const std::string& host, int port, Responder& responder) : impl_(std::make_unique<Impl>()) {
  std::signal(SIGPIPE, SIG_IGN);
  httplib::Server& server = impl_->server;
  server.new_task_queue = [] { return new ThreadPerConnection; };
  server.set_payload_max_length(kMaxBodyBytes).set_tcp_nodelay(true);
  server.set_read_timeout(kIoTimeoutSeconds).set_write_timeout(kIoTimeoutSeconds);
  // The default is SO_REUSEPORT, under which two servers would silently share a port.
  server.set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  connect(server, responder);

  errno = 0;
  port_ = port == 0 ? server.bind_to_any_port(host) : server.bind_to_port(host, port) ? port : -1;
  if (port_ < 0) {
    const bool known = errno == EADDRINUSE || errno == EACCES || errno == EADDRNOTAVAIL;
    throw InputError("cannot listen on {} port {}: {}; choose another --host or --port", quote(host), port,
                     known ? system_message(errno) : "there is no such address");
  }
  impl_->listener = std::jthread([&server] { server.listen_after_bind(); });
  server.wait_until_ready();
}

HttpServer::~HttpServer() { impl_->server.stop(); }

}  // namespace tandem
