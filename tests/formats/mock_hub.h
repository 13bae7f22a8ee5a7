// A hub on loopback that holds one model, with a second server as the store for its large files. It can misbehave.
#pragma once

// The mock looks up no names, and before glibc 2.34 this option needs a further library.
#undef CPPHTTPLIB_USE_NON_BLOCKING_GETADDRINFO
#include <httplib.h>
#include <openssl/evp.h>

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/format.h"
#include "support/files.h"

namespace tandem::test {

class MockHub {
 public:
  static constexpr const char* kName = "owner/model";

  struct Request {
    bool at_store;
    std::string method;
    /// Empty for the list of files.
    std::string file;
    std::string range;
    std::string authorization;
  };

  struct State {
    std::string commit = std::string(40, 'a');
    std::map<std::string, std::string> files;
    /// In place of the true ones.
    std::map<std::string, std::string> etags;
    std::string listing;
    /// Statuses for the next requests, and then one for all requests.
    std::list<int> next_statuses;
    int status = 0;
    std::string error_code;
    /// Sent with each of those statuses.
    httplib::Headers error_headers;
    /// If set, any other Authorization header gets 401. Empty stands for none.
    std::optional<std::string> only_authorization;
    /// If set, every file's body breaks off after this many bytes.
    size_t bytes_per_response = 0;
    bool ignore_range = false;
    bool announce_sizes = true;
    std::vector<Request> requests;
  };

  /// Locks the state for the length of one expression: `hub->status = 404`.
  struct Access {
    State* operator->() const { return state; }
    std::unique_lock<std::mutex> lock;
    State* state;
  };

  /// Also points the environment at this hub and at an empty cache, and away from the user's own.
  MockHub() {
    hub_.server.Get("/api/models/owner/model/revision/[^/]+", [this](const auto& in, auto& out) { list(in, out); });
    hub_.server.Get("/owner/model/resolve/([^/]+)/(.+)", [this](const auto& in, auto& out) { resolve(in, out); });
    store_.server.Get("/(.+)", [this](const auto& in, auto& out) {
      const std::scoped_lock lock(mutex_);
      out.set_header("ETag", "\"the-store-has-its-own\"");
      if (admit(true, in.matches[1], in, out)) send(in.matches[1], out);
    });
    hub_.start();
    store_.start();
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH",
          "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      environment_.emplace_back(name, std::nullopt);
    }
    environment_.emplace_back("HF_ENDPOINT", hub_.url);
    environment_.emplace_back("HF_HOME", home_.path());
    environment_.emplace_back("no_proxy", "127.0.0.1");
  }

  Access operator->() { return {std::unique_lock(mutex_), &state_}; }

  const std::filesystem::path& home() const { return home_.path(); }
  std::filesystem::path cache() const { return home_ / "hub/models--owner--model"; }

  /// The requests since the last call.
  std::vector<Request> take_requests() { return std::exchange((*this)->requests, {}); }

  /// The files whose content was sent since the last call.
  std::vector<std::string> take_downloads() {
    std::vector<std::string> files;
    for (const Request& request : take_requests()) {
      const bool content = !request.file.empty() && request.at_store == is_large(request.file);
      if (content && request.method == "GET") files.push_back(request.file);
    }
    return files;
  }

 private:
  struct Server {
    ~Server() { server.stop(); }

    void start() {
      url = formatted("http://127.0.0.1:{}", server.bind_to_any_port("127.0.0.1"));
      server.set_tcp_nodelay(true);
      thread = std::jthread([this] { server.listen_after_bind(); });
      server.wait_until_ready();
    }

    httplib::Server server;
    std::string url;
    std::jthread thread;
  };

  static bool is_large(const std::string& file) { return file.ends_with(".safetensors"); }

  std::string etag_of(const std::string& file) const {
    if (state_.etags.contains(file)) return state_.etags.at(file);
    std::string data = state_.files.at(file);
    if (!is_large(file)) data.insert(0, formatted("blob {}", data.size()) + '\0');
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned length = 0;
    EVP_Digest(data.data(), data.size(), digest.data(), &length, is_large(file) ? EVP_sha256() : EVP_sha1(), nullptr);
    std::string hex;
    for (unsigned i = 0; i < length; ++i) hex += formatted("{:02x}", digest[i]);
    return hex;
  }

  bool admit(bool at_store, const std::string& file, const httplib::Request& in, httplib::Response& out) {
    state_.requests.push_back(
        {at_store, in.method, file, in.get_header_value("Range"), in.get_header_value("Authorization")});
    int status = file.empty() || state_.files.contains(file) ? state_.status : 404;
    if (!state_.next_statuses.empty()) {
      status = state_.next_statuses.front();
      state_.next_statuses.pop_front();
    }
    const std::string authorization = in.get_header_value("Authorization");
    if (!at_store && state_.only_authorization.value_or(authorization) != authorization) status = 401;
    // httplib has no other way to leave a range unserved.
    if (state_.ignore_range) const_cast<httplib::Request&>(in).ranges.clear();
    if (status == 0) return true;
    out.status = status;
    for (const auto& [name, value] : state_.error_headers) out.set_header(name, value);
    out.set_header("X-Error-Code", state_.error_code);
    out.set_content("an error page", "text/plain");
    return false;
  }

  void list(const httplib::Request& in, httplib::Response& out) {
    const std::scoped_lock lock(mutex_);
    if (!admit(false, "", in, out)) return;
    nlohmann::json listing = {{"sha", state_.commit}};
    for (const auto& [file, content] : state_.files) listing["siblings"].push_back({{"rfilename", file}});
    out.set_content(state_.listing.empty() ? listing.dump() : state_.listing, "application/json");
  }

  void resolve(const httplib::Request& in, httplib::Response& out) {
    const std::scoped_lock lock(mutex_);
    const std::string file = in.matches[2];
    if (!admit(false, file, in, out)) return;
    out.set_header("X-Repo-Commit", state_.commit);
    if (is_large(file)) {
      out.set_header("X-Linked-Etag", '"' + etag_of(file) + '"');
      if (state_.announce_sizes) out.set_header("X-Linked-Size", std::to_string(state_.files.at(file).size()));
      out.set_redirect(store_.url + "/" + file);
    } else {
      out.set_header("ETag", "W/\"" + etag_of(file) + '"');
      send(file, out);
    }
  }

  void send(const std::string& file, httplib::Response& out) const {
    const std::string& content = state_.files.at(file);
    if (content.empty()) return;
    const size_t most = state_.bytes_per_response > 0 ? state_.bytes_per_response : content.size();
    out.set_content_provider(content.size(), "application/octet-stream",
                             [content, most](size_t offset, size_t length, httplib::DataSink& sink) {
                               return sink.write(content.data() + offset, std::min(length, most)) && length <= most;
                             });
  }

  TempFolder home_;
  std::list<ScopedEnvironment> environment_;
  std::mutex mutex_;
  State state_;
  Server hub_;
  Server store_;
};

}  // namespace tandem::test
