// Routes, the API key and the limits on bodies, through a real HttpServer on a free loopback port.
#include <netinet/in.h>
#include <unistd.h>

#include <future>
#include <latch>
#include <thread>

#include "base/text.h"
#include "server/body.h"
#include "server/router.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kKey = "Authorization: Bearer sesame\r\n";

auto has_status(int status) { return StartsWith(formatted("HTTP/1.1 {} ", status)); }

class HttpServers : public testing::Test {
 protected:
  HttpServers() {
    router.add("GET", "/health", [](const HttpCall&) { return json_reply("well"); }, Access::Public);
    router.add(
        "GET", "/jobs/{}/images/{}", [](const HttpCall& call) { return json_reply(call.captures); },
        Access::UserOrLink);
    router.get("/endless", [this](const HttpCall&) {
      const std::shared_ptr<void> alive(nullptr, [this](void*) { stream_ended.set_value(); });
      return Reply{.type = "text/plain", .stream = [alive] { return std::string(kKiB, 'a'); }};
    });
    router.post("/steps", [](const HttpCall& call) {
      return json_reply(integer_in(parse_object(call.body), "steps", 30, 1, 1000));
    });
    router.post("/meet", [this](const HttpCall& call) {
      call.budget->rest();
      meeting.arrive_and_wait();
      return Reply{200, "text/plain", call.body};
    });
    for (const char* path : {"/fail", "/sdapi/fail", "/v1/fail"})
      router.get(path, [](const HttpCall&) -> Reply { throw ApiError(ErrorCode::QueueFull, "full"); });
    server.emplace("127.0.0.1", 0, router);
  }

  /// Connects, and sends these bytes.
  Descriptor open(std::string_view request) const {
    Descriptor connection(socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(server->port()), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(write(connection.get(), request.data(), request.size()), std::ssize(request));
    return connection;
  }

  /// Whole, or as much as came before the server closed the connection.
  static std::string reply_on(const Descriptor& connection) {
    std::string reply;
    std::array<char, 4096> piece{};
    for (ssize_t size = 0; !is_whole(reply) && (size = read(connection.get(), piece.data(), piece.size())) > 0;)
      reply.append(piece.data(), size);
    return reply;
  }

  std::string exchange(std::string_view request) const { return reply_on(open(request)); }

  /// `target` is a method and a path.
  std::string call(std::string_view target, std::string_view headers = kKey, std::string_view body = "") const {
    return exchange(formatted("{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", target, headers, body.size(), body));
  }

  static constexpr int kCallers = 24;
  std::latch meeting{kCallers};
  std::promise<void> stream_ended;
  const test::TempFolder temp;
  const DataLayout folder{temp.path()};
  KeyRing named_keys{folder};
  const Origins origins;
  const Auth auth{"sesame", named_keys, origins};
  Router router{auth, origins, [](const std::string& message) { return "[" + message + "]"; }};
  std::optional<HttpServer> server;

 private:
  static bool is_whole(const std::string& reply) {
    constexpr std::string_view kLength = "Content-Length: ";
    const size_t head = reply.find("\r\n\r\n");
    if (head == std::string::npos) return false;
    return reply.size() >= head + 4 + std::stoul(reply.substr(reply.find(kLength) + kLength.size()));
  }
};

TEST_F(HttpServers, ARouteIsFoundByItsMethodAndPattern) {
  EXPECT_THAT(call("GET /jobs/abc/images/2"), AllOf(has_status(200), EndsWith(R"(["abc","2"])")));
  EXPECT_THAT(call("GET /jobs/abc/images"), has_status(404));
  EXPECT_THAT(call("GET /jobs/abc/images/"), has_status(404));
  EXPECT_THAT(call("GET /steps"), AllOf(has_status(405), HasSubstr("Allow: POST\r\n")));
}

TEST_F(HttpServers, AnErrorIsRedactedAndHasTheFormOfItsApi) {
  EXPECT_THAT(call("GET /fail"), AllOf(has_status(429), HasSubstr("Retry-After: "),
                                       EndsWith(R"({"error":{"code":"queue_full","message":"[full]"}})")));
  EXPECT_THAT(call("GET /sdapi/fail"), EndsWith(R"({"detail":"[full]","error":"queue_full","errors":"[full]"})"));
  EXPECT_THAT(call("GET /v1/fail"), HasSubstr(R"("type":"invalid_request_error")"));
}

TEST_F(HttpServers, OnlyPublicRoutesNeedNoKey) {
  constexpr std::string_view kImage = "GET /jobs/abc/images/0";
  EXPECT_THAT(call("GET /health", ""), has_status(200));
  EXPECT_THAT(call(kImage, ""), AllOf(has_status(401), HasSubstr("WWW-Authenticate: Bearer")));
  EXPECT_THAT(call(kImage, "Authorization: Bearer sesam\r\n"), has_status(401));
  EXPECT_THAT(call("GET /nothing", ""), has_status(401));

  const std::string basic = "Authorization: Basic YW5uOnNlc2FtZQ==\r\n";  // ann:sesame
  EXPECT_THAT(call(kImage, basic), has_status(200));
  EXPECT_THAT(call(kImage, basic + "Origin: https://other.example\r\n"), has_status(403));
}

TEST_F(HttpServers, ASignedLinkOpensOneFile) {
  const std::string link = auth.signed_path({}, "/jobs/abc/images/0");
  const std::string query = link.substr(link.find('?'));
  EXPECT_THAT(call("GET " + link, ""), has_status(200));
  EXPECT_THAT(call("DELETE " + link, ""), has_status(401));
  EXPECT_THAT(call("GET /jobs/abc/images/1" + query, ""), has_status(401));
  EXPECT_THAT(call("GET " + Auth("another", named_keys, origins).signed_path({}, "/jobs/abc/images/0"), ""),
              has_status(401));
}

TEST_F(HttpServers, ABodyIsCheckedAgainstItsLimits) {
  EXPECT_THAT(call("POST /steps", kKey, R"({"steps": "12"})"), AllOf(has_status(200), EndsWith("\r\n12")));
  EXPECT_THAT(call("POST /steps", kKey, R"({"steps": 1001})"), AllOf(has_status(400), HasSubstr("from 1 to 1000")));
  EXPECT_THAT(call("POST /steps", kKey, "[]"), AllOf(has_status(400), HasSubstr("expected an object")));
  // Values count, and commas do not.
  const auto with_lists = [](int count) {
    return formatted(R"({{"a": [{}]}})", join(std::vector<std::string>(count, "[[[[[[[[[[]]]]]]]]]]"), ","));
  };
  EXPECT_THAT(call("POST /steps", kKey, with_lists(kMaxJsonValues / 10 - 1)), has_status(200));
  EXPECT_THAT(call("POST /steps", kKey, with_lists(kMaxJsonValues / 10)), has_status(413));
  EXPECT_THAT(call("POST /steps", kKey, formatted(R"({{"a": "{}"}})", std::string(kMaxJsonValues, ','))),
              has_status(200));
  // No body follows, so the refusal must come from the header.
  EXPECT_THAT(exchange(formatted("POST /steps HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n", kKey, kMaxBodyBytes + 1)),
              AllOf(has_status(413), HasSubstr("too_large")));
}

TEST_F(HttpServers, CallsThatBlockDoNotHoldUpOthers) {
  std::vector<std::future<std::string>> replies;
  for (int i = 0; i < kCallers; ++i)
    replies.push_back(
        std::async(std::launch::async, [this, i] { return call("POST /meet", kKey, std::to_string(i)); }));
  for (int i = 0; i < kCallers; ++i) EXPECT_THAT(replies[i].get(), EndsWith(formatted("\r\n{}", i)));
}

TEST_F(HttpServers, WhatTheParserWouldKeepHasALimit) {
  const std::string lines = join(std::vector(20, "A: " + std::string(2000, 'a') + "\r\n"), "");
  EXPECT_THAT(call("GET /health", lines), AllOf(has_status(400), HasSubstr("too long a head")));
  for (const char* framing : {"Content-Length: 2\r\n", "Transfer-Encoding: gzip\r\n"})
    EXPECT_THAT(call("POST /steps", formatted("{}{}", kKey, framing)), has_status(400));
  const auto post_part = [&](const std::string& headers) {
    return call("POST /meet", formatted("{}Content-Type: multipart/form-data; boundary=b\r\n", kKey),
                formatted("--b\r\n{0}{0}Content-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n", headers));
  };
  EXPECT_THAT(post_part(lines), has_status(400));
}

TEST_F(HttpServers, OneConnectionTakesSeveralCallsAndAnUnreadBodyIsNoCall) {
  const Descriptor connection = open(formatted("GET /jobs/a/images/1 HTTP/1.1\r\n{}\r\n", kKey));
  EXPECT_THAT(reply_on(connection), EndsWith(R"(["a","1"])"));
  const auto send_next = [&](const std::string& request) {
    EXPECT_EQ(write(connection.get(), request.data(), request.size()), std::ssize(request));
    return reply_on(connection);
  };
  EXPECT_THAT(
      send_next(formatted("POST /steps HTTP/1.1\r\n{}Transfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n0\r\n\r\n", kKey)),
      EndsWith("\r\n30"));
  EXPECT_THAT(send_next("GET /health HTTP/1.1\r\nContent-Length: 21\r\n\r\nGET /a HTTP/1.1\r\n\r\n\r\n"),
              AllOf(HasSubstr("Connection: close"), EndsWith(R"("well")")));
  EXPECT_EQ(reply_on(connection), "");
}

TEST_F(HttpServers, AHeadOrABodyThatDripsIsCutOff) {
  server.emplace("127.0.0.1", 0, router, HttpLimits{.head_seconds = 0.3, .silent_seconds = 0.3});
  for (const std::string& start : {std::string("GET /health HTTP/1.1\r\nA: "),
                                   formatted("POST /steps HTTP/1.1\r\n{}Content-Length: 9999\r\n\r\n", kKey)}) {
    const Descriptor connection = open(start);
    const std::jthread drip([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(50)))
        send(connection.get(), " ", 1, MSG_NOSIGNAL);
    });
    EXPECT_THAT(reply_on(connection), has_status(408));
  }
}

TEST_F(HttpServers, AHeadMayComeInPieces) {
  const std::string head = "GET /health HTTP/1.1\r\nConnection: close\r\n\r\n";
  for (const size_t piece : {size_t{1}, head.size() - 1}) {
    const Descriptor connection = open(head.substr(0, piece));
    for (size_t at = piece; at < head.size(); at += piece) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      send(connection.get(), &head[at], std::min(piece, head.size() - at), MSG_NOSIGNAL);
    }
    EXPECT_THAT(reply_on(connection), has_status(200));
  }
}

TEST_F(HttpServers, AReplyThatIsNotReadIsGivenUp) {
  server.emplace("127.0.0.1", 0, router, HttpLimits{.silent_seconds = 0.3});
  const Descriptor connection = open(formatted("GET /endless HTTP/1.1\r\n{}\r\n", kKey));
  EXPECT_EQ(stream_ended.get_future().wait_for(std::chrono::seconds(120)), std::future_status::ready);
}

TEST_F(HttpServers, ConnectionsWithoutAKeyMakeWayAndThoseWithOneStay) {
  server.emplace("127.0.0.1", 0, router, HttpLimits{.connections = 4, .head_seconds = 3600, .silent_seconds = 3600});
  const Descriptor admitted = open(formatted("GET /endless HTTP/1.1\r\n{}\r\n", kKey));
  ASSERT_GT(recv(admitted.get(), std::array<char, 1>().data(), 1, 0), 0);
  std::vector<Descriptor> slow;
  for (int i = 0; i < 6; ++i) slow.push_back(open("G"));
  EXPECT_THAT(call("POST /steps", kKey, "{}"), has_status(200));
  EXPECT_EQ(reply_on(slow.front()), "");
  EXPECT_EQ(stream_ended.get_future().wait_for(std::chrono::seconds(0)), std::future_status::timeout);
}

TEST_F(HttpServers, KeysComeAndGoWhileOthersCall) {
  const KeyFile file(folder);
  const auto header = [](const std::string& key) { return formatted("Authorization: Bearer {}\r\n", key); };
  const std::string anns = header(file.add({"ann"}));
  const auto come_and_go = [&](const std::string& name) {
    const std::string own = header(file.add({name}));
    EXPECT_THAT(call("POST /steps", own, "{}"), has_status(200));
    file.remove(name);
    EXPECT_THAT(call("POST /steps", own, "{}"), has_status(401));
    EXPECT_THAT(call("POST /steps", anns, "{}"), has_status(200));
  };
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i) threads.emplace_back(come_and_go, std::to_string(i));
}

TEST_F(HttpServers, APortThatIsTakenIsRefused) {
  EXPECT_THROWS(InputError, HttpServer("127.0.0.1", server->port(), router), "choose another --host or --port");
}

TEST_F(HttpServers, WithoutAKeyOnlyThisMachinesNamesAndPagesAreLetIn) {
  const auto check = [&](const std::string& host, const std::string& origin = "") {
    Auth("", named_keys, origins).check({.headers = {{"host", host}, {"origin", origin}}}, Access::User);
  };
  for (const std::string host : {"localhost:7860", "127.0.0.1", "[::1]:7860"})
    EXPECT_NO_THROW(check(host, "http://" + host));
  for (const char* host : {"other.example", "localhost.other.example", "192.0.2.1:7860"})
    EXPECT_THROWS(ApiError, check(host), "is not this machine's loopback");
  EXPECT_THROWS(ApiError, check("localhost:7860", "http://localhost:8000"), "a page of another site");
}

}  // namespace
}  // namespace tandem
