#include "cluster/connection.h"

#include <curl/curl.h>
#include <poll.h>
#include <unistd.h>

#include "hub/http.h"

namespace tandem {
namespace {

constexpr long kTimeoutMs = 5000;

}  // namespace

void Connection::release(void* curl) { curl_easy_cleanup(curl); }

Connection::Connection(const ValkeyAddress& address)
    : endpoint_(address.endpoint), tls_(address.tls), curl_(curl_easy_init()) {
  if (!curl_) throw Error("cannot start libcurl");
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); };
  // The scheme only selects whether there is a TLS handshake. No HTTP is sent.
  set(CURLOPT_URL, formatted("{}://{}", address.tls ? "https" : "http", endpoint_).c_str());
  set(CURLOPT_CONNECT_ONLY, 1L);
  set(CURLOPT_SSL_ENABLE_ALPN, 0L);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT_MS, kTimeoutMs);
  const std::string authorities = address.cacert.empty() ? find_ca_bundle().value_or("").string() : address.cacert;
  if (!authorities.empty()) set(CURLOPT_CAINFO, authorities.c_str());
  if (!address.cert.empty()) set(CURLOPT_SSLCERT, address.cert.c_str());
  if (!address.key.empty()) set(CURLOPT_SSLKEY, address.key.c_str());

  const CURLcode code = curl_easy_perform(curl_.get());
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    throw ValkeyAuthError(
        "the certificate of Valkey at {} is not trusted, or is for another name; give its authority's "
        "as ?cacert=FILE",
        endpoint_);
  }
  if (code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE)
    throw ValkeyAuthError("a certificate or key for {} cannot be used: {}", endpoint_, curl_easy_strerror(code));
  if (code == CURLE_OK) return;
  long local_port = 0;
  curl_easy_getinfo(curl_.get(), CURLINFO_LOCAL_PORT, &local_port);
  const bool may_be_plain =
      tls_ && (code == CURLE_SSL_CONNECT_ERROR || (code == CURLE_OPERATION_TIMEDOUT && local_port > 0));
  fail(formatted("{}{}", curl_easy_strerror(code), may_be_plain ? "; if it has no TLS, write valkey://" : ""));
}

void Connection::send(std::string_view bytes) {
  while (!bytes.empty()) {
    size_t count = 0;
    const CURLcode code = curl_easy_send(curl_.get(), bytes.data(), bytes.size(), &count);
    if (code != CURLE_OK && code != CURLE_AGAIN) fail_as_closed();
    if (code == CURLE_AGAIN) wait_until(POLLOUT);
    bytes.remove_prefix(count);
  }
}

size_t Connection::receive(std::span<char> target) {
  for (size_t count = 0;; wait_until(POLLIN)) {
    const CURLcode code = curl_easy_recv(curl_.get(), target.data(), target.size(), &count);
    has_received_ |= count > 0;
    if (count > 0) return count;
    if (code != CURLE_AGAIN) fail_as_closed();
  }
}

void Connection::wait_until(short event) const {
  pollfd descriptor{.events = event};
  curl_easy_getinfo(curl_.get(), CURLINFO_ACTIVESOCKET, &descriptor.fd);
  if (TEMP_FAILURE_RETRY(poll(&descriptor, 1, kTimeoutMs)) <= 0) fail("it does not answer");
}

// A Valkey that is shutting down looks the same as these TLS mistakes, so none of them is a ValkeyAuthError.
void Connection::fail_as_closed() const {
  fail(has_received_ ? "it closed the connection"
       : tls_ ? "it closed the connection at once; if it asks for a client's certificate, give one that it trusts as "
                "cert= and key="
              : "it closed the connection at once; if it has TLS, write valkeys://");
}

void Connection::fail(std::string_view reason) const {
  throw ValkeyError("cannot reach Valkey at {}: {}", endpoint_, reason);
}

}  // namespace tandem
