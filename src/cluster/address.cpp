#include "cluster/address.h"

#include <curl/curl.h>

#include <map>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "formats/file.h"

namespace tandem {
namespace {

/// It never quotes the URL, which may hold a password.
[[noreturn]] void refuse(std::string_view reason) {
  throw InputError("--queue: {}; write it like valkey://:PASSWORD@HOST:6379/0, or valkeys://… for TLS", reason);
}

std::optional<std::string> part_of(CURLU* url, CURLUPart part) {
  Handle<char*, curl_free> text;
  if (curl_url_get(url, part, text.out(), part == CURLUPART_PORT ? 0 : CURLU_URLDECODE) != CURLUE_OK)
    return std::nullopt;
  return text.get();
}

void read_files(std::string_view query, ValkeyAddress& address) {
  const std::map<std::string_view, std::string*> files = {
      {"cacert", &address.cacert}, {"cert", &address.cert}, {"key", &address.key}};
  if (!address.tls) refuse("certificates are only for TLS");
  for (const std::string_view setting : split(query, '&')) {
    const size_t equals = setting.find('=');
    const auto file = files.find(setting.substr(0, equals));
    if (equals == std::string_view::npos || file == files.end()) refuse("only cacert=, cert= and key= may follow '?'");
    *file->second = File::open(setting.substr(equals + 1)).path();
  }
}

}  // namespace

ValkeyAddress parse_valkey_address(const std::string& url) {
  const Handle<CURLU*, curl_url_cleanup> parsed(curl_url());
  const CURLUcode code =
      curl_url_set(parsed.get(), CURLUPART_URL, std::string(trim(url)).c_str(), CURLU_NON_SUPPORT_SCHEME);
  if (code != CURLUE_OK) refuse(formatted("this is no URL ({})", curl_url_strerror(code)));
  const auto part = [&](CURLUPart which) { return part_of(parsed.get(), which); };

  const std::string scheme = part(CURLUPART_SCHEME).value_or("");
  ValkeyAddress address{
      .endpoint = formatted("{}:{}", part(CURLUPART_HOST).value_or(""), part(CURLUPART_PORT).value_or("6379")),
      .user = part(CURLUPART_USER).value_or(""),
      .password = part(CURLUPART_PASSWORD).value_or(""),
      .tls = scheme == "valkeys" || scheme == "rediss"};
  if (!address.tls && scheme != "valkey" && scheme != "redis") refuse("it does not begin with valkey://");
  const std::string secret = environment("TANDEM_QUEUE_PASSWORD").value_or("");
  // In "WORD@HOST", the word is the password, unless TANDEM_QUEUE_PASSWORD gives one.
  if (!part(CURLUPART_PASSWORD) && secret.empty()) std::swap(address.user, address.password);
  if (address.user.empty()) address.user = "default";
  if (address.password.empty()) address.password = secret;

  if (const std::string path = part(CURLUPART_PATH).value_or("/"); path != "/") {
    address.database = parse_integer(path.substr(1)).value_or(-1);
    if (address.database < 0) refuse("only the number of a database may follow the host");
  }
  if (const auto query = part(CURLUPART_QUERY)) read_files(*query, address);
  return address;
}

}  // namespace tandem
