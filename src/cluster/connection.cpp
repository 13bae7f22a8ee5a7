#include "cluster/connection.h"

#include <curl/curl.h>
#include <poll.h>
#include <unistd.h>

#include "formats/hub_http.h"

namespace tandem {
namespace {

constexpr long kLongestSilenceMs = 5000;

}  // namespace

void Connection::release(void* curl) { curl_easy_cleanup(curl); }

Connection::Connection(const ValkeyAddress& address) : endpoint_(address.endpoint), curl_(curl_easy_init()) {
  if (!curl_) throw Error("cannot start libcurl");
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); };
  // The scheme only says whether to shake hands. No HTTP is spoken.
  set(CURLOPT_URL, formatted("{}://{}", address.tls ? "https" : "http", endpoint_).c_str());
  set(CURLOPT_CONNECT_ONLY, 1L);
  set(CURLOPT_SSL_ENABLE_ALPN, 0L);
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT_MS, kLongestSilenceMs);
  const std::string authorities = address.cacert.empty() ? find_ca_bundle().value_or("").string() : address.cacert;
  if (!authorities.empty()) set(CURLOPT_CAINFO, authorities.c_str());
  if (!address.cert.empty()) set(CURLOPT_SSLCERT, address.cert.c_str());
  if (!address.key.empty()) set(CURLOPT_SSLKEY, address.key.c_str());

  const CURLcode code = curl_easy_perform(curl_.get());
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    throw ValkeyRefusal(
        "the certificate of Valkey at {} is not trusted, or is for another name; give its authority's "
        "as ?cacert=FILE",
        endpoint_);
  }
  if (code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE)
    throw ValkeyRefusal("a certificate or key for {} cannot be used: {}", endpoint_, curl_easy_strerror(code));
  if (code != CURLE_OK) fail(curl_easy_strerror(code));
}

void Connection::send(std::string_view bytes) {
  while (!bytes.empty()) {
    size_t count = 0;
    const CURLcode code = curl_easy_send(curl_.get(), bytes.data(), bytes.size(), &count);
    if (code != CURLE_OK && code != CURLE_AGAIN) fail(curl_easy_strerror(code));
    if (code == CURLE_AGAIN) wait_until(POLLOUT);
    bytes.remove_prefix(count);
  }
}

size_t Connection::receive(std::span<char> target) {
  for (size_t count = 0;; wait_until(POLLIN)) {
    const CURLcode code = curl_easy_recv(curl_.get(), target.data(), target.size(), &count);
    if (count > 0) return count;
    if (code != CURLE_AGAIN) fail("it closed the connection");
  }
}

void Connection::wait_until(short event) const {
  pollfd wish{.events = event};
  curl_easy_getinfo(curl_.get(), CURLINFO_ACTIVESOCKET, &wish.fd);
  if (TEMP_FAILURE_RETRY(poll(&wish, 1, kLongestSilenceMs)) <= 0) fail("it does not answer");
}

void Connection::fail(std::string_view reason) const {
  throw ValkeyError("cannot reach Valkey at {}: {}", endpoint_, reason);
}

}  // namespace tandem
