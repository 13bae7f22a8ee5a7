// Routes, the API key and the limits on bodies, through a real HttpServer on a free loopback port.
#include <netinet/in.h>
#include <unistd.h>

#include <future>
#include <latch>

#include "server/body.h"
#include "server/router.h"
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
    router.add("GET", "/health", [](const HttpCall&) { return json_reply("well"); }, Router::Access::Public);
    router.get("/jobs/{}/images/{}", [](const HttpCall& call) { return json_reply(call.captures); });
    router.post("/steps", [](const HttpCall& call) {
      return json_reply(integer_in(parse_object(call.body), "steps", 30, 1, 1000));
    });
    router.post("/meet", [this](const HttpCall& call) {
      meeting.arrive_and_wait();
      return Reply{200, "text/plain", call.body};
    });
    for (const char* path : {"/fail", "/sdapi/fail", "/v1/fail"})
      router.get(path, [](const HttpCall&) -> Reply { throw ApiError(ErrorCode::QueueFull, "full"); });
    server.emplace("127.0.0.1", 0, router);
  }

  /// Sends these bytes, and gives the whole reply.
  std::string exchange(std::string_view request) const {
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{AF_INET, htons(server->port()), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    EXPECT_EQ(write(connection, request.data(), request.size()), std::ssize(request));
    std::string reply;
    std::array<char, 4096> piece{};
    for (ssize_t size = 0; !is_whole(reply) && (size = read(connection, piece.data(), piece.size())) > 0;)
      reply.append(piece.data(), size);
    close(connection);
    return reply;
  }

  /// `target` is a method and a path.
  std::string call(std::string_view target, std::string_view headers = kKey, std::string_view body = "") const {
    return exchange(formatted("{} HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", target, headers, body.size(), body));
  }

  static constexpr int kCallers = 24;
  std::latch meeting{kCallers};
  const Auth auth{"sesame"};
  Router router{auth, [](const std::string& message) { return "[" + message + "]"; }};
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
  const std::string link = auth.signed_path("/jobs/abc/images/0");
  const std::string query = link.substr(link.find('?'));
  EXPECT_THAT(call("GET " + link, ""), has_status(200));
  EXPECT_THAT(call("DELETE " + link, ""), has_status(401));
  EXPECT_THAT(call("GET /jobs/abc/images/1" + query, ""), has_status(401));
  EXPECT_THAT(call("GET " + Auth("another").signed_path("/jobs/abc/images/0"), ""), has_status(401));
}

TEST_F(HttpServers, ABodyIsCheckedAgainstItsLimits) {
  EXPECT_THAT(call("POST /steps", kKey, R"({"steps": "12"})"), AllOf(has_status(200), EndsWith("\r\n12")));
  EXPECT_THAT(call("POST /steps", kKey, R"({"steps": 1001})"), AllOf(has_status(400), HasSubstr("from 1 to 1000")));
  EXPECT_THAT(call("POST /steps", kKey, "[]"), AllOf(has_status(400), HasSubstr("expected an object")));
  EXPECT_THAT(call("POST /steps", kKey, std::string(kMaxJsonValues, ',')), has_status(413));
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

TEST_F(HttpServers, APortThatIsTakenIsRefused) {
  EXPECT_THROWS(InputError, HttpServer("127.0.0.1", server->port(), router), "choose another --host or --port");
}

TEST(Auths, WithoutAKeyOnlyThisMachinesNamesAndPagesAreLetIn) {
  const auto check = [](const std::string& host, const std::string& origin = "") {
    Auth("").check({.headers = {{"host", host}, {"origin", origin}}}, /*is_public=*/false);
  };
  for (const std::string host : {"localhost:7860", "127.0.0.1", "[::1]:7860"})
    EXPECT_NO_THROW(check(host, "http://" + host));
  for (const char* host : {"other.example", "localhost.other.example", "192.0.2.1:7860"})
    EXPECT_THROWS(ApiError, check(host), "is not this machine's loopback");
  EXPECT_THROWS(ApiError, check("localhost:7860", "http://localhost:8000"), "a page of another site");
}

}  // namespace
}  // namespace tandem
