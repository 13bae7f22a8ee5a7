// cpp-httplib parses calls and writes replies. The sockets are ours, because its own have no deadline for a whole call.
#include "server/http.h"

// The default of 5 turns a burst of clients away for a second at a time.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <csignal>

#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "server/connection_table.h"
#include "server/http_connection.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;
using Outcome = httplib::Server::HandlerResponse;

constexpr size_t kMaxParts = 64;
constexpr size_t kMaxParameters = 64;
/// The most that httplib may read without handing any over: a call's head, or what lies between the pieces of a body.
/// It keeps all of that in memory, and has no limit of its own on the headers of a part.
constexpr int64_t kMaxFramingBytes = 32 * kKiB;
/// A body is held beside what is parsed from it.
constexpr int64_t kCopiesOfABody = 2;

class ConnectionStream final : public httplib::Stream {
 public:
  explicit ConnectionStream(HttpConnection& connection) : connection_(connection) {}

  ssize_t read(char* target, size_t size) override { return connection_.read({target, size}); }
  ssize_t write(const char* source, size_t size) override { return connection_.write({source, size}); }
  socket_t socket() const override { return connection_.socket(); }

  // Those two do their own waiting, and a server is asked for none of the rest.
  bool is_readable() const override { return false; }
  bool wait_readable() const override { return true; }
  bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  time_t duration() const override { return 0; }

 private:
  HttpConnection& connection_;
};

ApiError body_too_large() {
  return {ErrorCode::TooLarge, "the body is larger than the limit of {}", format_bytes(kMaxBodyBytes)};
}

/// One call and its reply.
class Exchange {
 public:
  Exchange(HttpConnection& connection, ConnectionTable& table, Responder& responder)
      : connection_(connection), table_(table), responder_(responder) {}

  bool must_close() const { return must_close_; }

  void on_head(httplib::Request& request) {
    connection_.begin_transfer();
    connection_.allow(0);
    call_.method = request.method;
    // Routes are found by the responder. httplib's own pattern would take a stack frame for each letter.
    call_.path = std::exchange(request.path, "/");
    call_.peer = request.remote_addr;
    const bool is_chunked = request.has_header("Transfer-Encoding");
    // Where a body's end is in doubt, a proxy might take the rest of it for another call.
    is_malformed_ = request.params.size() > kMaxParameters || request.get_header_value_count("Content-Length") > 1 ||
                    (is_chunked && to_lower(request.get_header_value("Transfer-Encoding")) != "chunked");
    if (!is_malformed_) call_.query = {request.params.begin(), request.params.end()};
    for (const auto& [name, value] : request.headers) call_.headers.emplace(to_lower(name), value);
    call_.is_abandoned = [this] { return connection_.peer_has_left(); };
    request.params.clear();
    request.ranges.clear();
    request.accept_content_types.clear();
    request.headers.erase("Upgrade");

    // Without a length, httplib would take the connection's next call for the body.
    if (!is_chunked && !request.has_header("Content-Length")) request.set_header("Content-Length", "0");
    stated_bytes_ = request.get_header_value_u64("Content-Length");
    has_unread_body_ = is_chunked || request.get_header_value("Content-Length") != "0";
  }

  Outcome before_body(httplib::Response& response) {
    std::optional<Reply> reply = is_malformed_ ? malformed(httplib::BadRequest_400) : responder_.admit(call_);
    if (!reply && stated_bytes_ > kMaxBodyBytes) reply = responder_.refuse(call_, body_too_large());
    if (!reply && call_.budget && !table_.protect(connection_.socket()))
      reply = responder_.refuse(call_, {ErrorCode::Unavailable, "the connection is closing; try again"});
    if (!reply && call_.budget && (call_.method == "POST" || call_.method == "PUT")) return Outcome::Unhandled;
    send(reply ? std::move(*reply) : responder_.respond(call_), response);
    return Outcome::Handled;
  }

  void on_body(const httplib::Request& request, const httplib::ContentReader& reader, httplib::Response& response) {
    std::optional<Reply> refusal;
    try {
      has_unread_body_ = !read_body(request, reader);
      if (has_unread_body_) refusal = malformed(response.status);
    } catch (const std::exception&) {
      refusal = responder_.refuse(call_, api_error_of(std::current_exception()));
    }
    connection_.allow(0);
    if (!refusal) connection_.begin_transfer();
    send(refusal ? std::move(*refusal) : responder_.respond(call_), response);
  }

  /// For what httplib has refused by itself.
  Outcome on_error(const httplib::Request& request, httplib::Response& response) {
    if (has_replied_) return Outcome::Unhandled;
    connection_.allow(0);
    if (call_.path.empty()) call_.path = request.path;
    send(malformed(response.status), response);
    return Outcome::Handled;
  }

 private:
  bool read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
    const auto stated = static_cast<int64_t>(stated_bytes_);
    call_.budget->hold(kCopiesOfABody * stated);
    int64_t received = 0;
    const auto receive = [&](const char* data, size_t size) {
      received += static_cast<int64_t>(size);
      // A body of no stated length may come to the limit.
      if (stated == 0 && received > kFreeBytes) call_.budget->hold(kCopiesOfABody * kMaxBodyBytes);
      (call_.parts && !call_.parts->empty() ? call_.parts->back().content : call_.body).append(data, size);
      connection_.allow(kMaxFramingBytes);
      return true;
    };
    const auto begin_part = [&](const httplib::FormData& part) {
      call_.parts->push_back({part.name});
      connection_.allow(kMaxFramingBytes);
      return call_.parts->size() <= kMaxParts;
    };
    connection_.allow(kMaxFramingBytes);
    if (request.is_multipart_form_data()) {
      call_.parts.emplace();
    } else {
      call_.body.reserve(stated_bytes_);
    }
    const bool is_whole = call_.parts ? reader(begin_part, receive) : reader(receive);
    call_.budget->rest(kCopiesOfABody * received);
    return is_whole;
  }

  Reply malformed(int status) const {
    if (status == httplib::PayloadTooLarge_413) return responder_.refuse(call_, body_too_large());
    const bool is_late = connection_.has_timed_out();
    Reply reply = responder_.refuse(
        call_, {ErrorCode::InvalidRequest, "{}",
                is_late ? "the request came too slowly"
                        : "the request is not well-formed HTTP, or has too many parts or too long a head"});
    reply.status = is_late ? httplib::RequestTimeout_408 : std::max<int>(status, httplib::BadRequest_400);
    return reply;
  }

  void send(Reply reply, httplib::Response& response) {
    has_replied_ = true;
    call_.drop_body();
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    const bool is_error = reply.status >= httplib::BadRequest_400;
    must_close_ = is_error || has_unread_body_ || (call_.budget && call_.budget->has_lowered_priority());
    // After an error, httplib says so itself.
    if (must_close_ && !is_error) response.set_header("Connection", "close");

    if (reply.stream) return send_stream(std::move(reply), response);
    if (std::ssize(reply.body) <= kFreeBytes) {
      if (!reply.type.empty()) response.set_content(std::move(reply.body), reply.type);
      return;
    }
    // httplib would copy a body whole.
    const auto body = std::make_shared<const std::string>(std::move(reply.body));
    response.set_content_provider(body->size(), reply.type,
                                  [body](size_t offset, size_t size, httplib::DataSink& sink) {
                                    return sink.write(body->data() + offset, size);
                                  });
  }

  static void send_stream(Reply reply, httplib::Response& response) {
    const auto send_next = [next = std::move(reply.stream),
                            has_length = reply.length.has_value()](httplib::DataSink& sink) {
      try {
        const std::optional<std::string> piece = next();
        if (!piece && !has_length) sink.done();
        return piece ? piece->empty() || sink.write(piece->data(), piece->size()) : !has_length;
      } catch (const std::exception& error) {
        log::warn("a reply was cut short: {}", error.what());
        return false;
      }
    };
    if (!reply.length) {
      return response.set_chunked_content_provider(reply.type,
                                                   [send_next](size_t, auto& sink) { return send_next(sink); });
    }
    if (*reply.length == 0) return response.set_content("", reply.type);
    response.set_content_provider(*reply.length, reply.type,
                                  [send_next](size_t, size_t, auto& sink) { return send_next(sink); });
  }

  HttpConnection& connection_;
  ConnectionTable& table_;
  Responder& responder_;
  HttpCall call_;
  uint64_t stated_bytes_ = 0;
  bool is_malformed_ = false;
  bool has_unread_body_ = true;
  bool has_replied_ = false;
  bool must_close_ = true;
};

/// httplib's handlers have no argument that could carry it.
thread_local Exchange* current_exchange = nullptr;

}  // namespace

int64_t HttpCall::body_bytes() const {
  int64_t bytes = std::ssize(body);
  for (size_t i = 0; parts && i < parts->size(); ++i) bytes += std::ssize((*parts)[i].content);
  return bytes;
}

void HttpCall::drop_body() {
  std::string().swap(body);
  parts.reset();
}

class HttpServer::Impl : httplib::Server {
 public:
  Impl(const std::string& host, int port, Responder& responder, HttpLimits limits)
      : responder_(responder), limits_(limits) {
    std::signal(SIGPIPE, SIG_IGN);
    set_payload_max_length(kMaxBodyBytes);
    // The default is SO_REUSEPORT, under which two servers would silently share a port.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    set_pre_routing_handler([](const auto&, auto& response) { return current_exchange->before_body(response); });
    const HandlerWithContentReader on_body = [](const auto& request, auto& response, const auto& reader) {
      current_exchange->on_body(request, reader, response);
    };
    Post("/", on_body).Put("/", on_body);
    set_error_handler(HandlerWithResponse(
        [](const auto& request, auto& response) { return current_exchange->on_error(request, response); }));

    errno = 0;
    port_ = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
    if (port_ < 0) {
      const bool known = errno == EADDRINUSE || errno == EACCES || errno == EADDRNOTAVAIL;
      throw InputError("cannot listen on {} port {}: {}; choose another --host or --port", quote(host), port,
                       known ? system_message(errno) : "there is no such address");
    }
    listening_ = Descriptor(svr_sock_);
    acceptor_ = std::jthread([this](const std::stop_token& stop) { table_.accept_until(stop, listening_.get()); });
  }

  int port() const { return port_; }

 private:
  void serve(int socket, double head_seconds) try {
    std::string peer;
    int peer_port = 0;
    httplib::detail::get_remote_ip_and_port(socket, peer, peer_port);
    HttpConnection connection(socket, limits_);
    ConnectionStream stream(connection);
    connection.begin_head(head_seconds);
    for (size_t calls = 1; calls == 1 || connection.await_call(keep_alive_timeout_sec_); ++calls) {
      bool is_last = calls == keep_alive_max_count_;
      {
        Exchange exchange(connection, table_, responder_);
        current_exchange = &exchange;
        connection.allow(kMaxFramingBytes);
        const auto on_head = [&](httplib::Request& request) { exchange.on_head(request); };
        if (!process_request(stream, peer, peer_port, "", 0, is_last, is_last, on_head)) return;
        is_last |= exchange.must_close();
      }
      if (!table_.release(socket)) return;
      if (is_last) return connection.linger();
    }
  } catch (const std::exception& error) {
    log::warn("a connection failed: {}", error.what());
  }

  Responder& responder_;
  HttpLimits limits_;
  int port_ = 0;
  Descriptor listening_;
  ConnectionTable table_{limits_, std::bind_front(&Impl::serve, this)};
  std::jthread acceptor_;
};

HttpServer::HttpServer(const std::string& host, int port, Responder& responder, HttpLimits limits)
    : impl_(std::make_unique<Impl>(host, port, responder, limits)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return impl_->port(); }

}  // namespace tandem
