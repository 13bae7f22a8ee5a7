#include "hub/repository.h"

#include <sys/file.h>

#include "base/format.h"
#include "formats/mock_hub.h"
#include "support/throws.h"

namespace tandem {
namespace {
namespace fs = std::filesystem;
using test::MockHub;
using test::ScopedEnvironment;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// What `git hash-object` and `sha256sum` say of "hello\n".
const std::string hello_sha1 = "ce013625030ba8dba906f756967f9e9ca394464a";
const std::string hello_sha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
const std::string commit(40, 'a');

/// A port of our own, which refuses connections, or after `listen` takes them and says nothing.
struct DeadPort {
  DeadPort() {
    sockaddr_in name{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof name;
    auto* generic = reinterpret_cast<sockaddr*>(&name);
    if (bind(holder.get(), generic, size) != 0 || getsockname(holder.get(), generic, &size) != 0) {
      throw Error("cannot bind a port");
    }
    address = formatted("127.0.0.1:{}", ntohs(name.sin_port));
  }

  Descriptor holder{socket(AF_INET, SOCK_STREAM, 0)};
  std::string address;
};

class Hub : public testing::Test {
 protected:
  Hub() {
    std::string large;
    for (int i = 0; large.size() < 5'000'000; ++i) large += std::to_string(i);
    hub->files = {{"sub/a.json", "hello\n"}, {"w.safetensors", "hello\n"}, {"large.safetensors", large}};
  }

  static HubRepository connect(DownloadProgress on_progress = {}) {
    HubSettings settings = HubSettings::from_environment();
    settings.retry_pause = {};
    return HubRepository(MockHub::kName, settings, std::move(on_progress));
  }

  static std::string download(const std::string& file, DownloadProgress on_progress = {}) {
    HubRepository repository = connect(std::move(on_progress));
    const HubRevision revision = repository.latest();
    repository.download(revision, file);
    repository.adopt(revision);
    return test::read_file(revision.folder / file);
  }

  /// The Range header of each request for content that the store has had.
  std::vector<std::string> take_ranges() {
    std::vector<std::string> ranges;
    for (const auto& request : hub.take_requests()) {
      if (request.at_store) ranges.push_back(request.range);
    }
    return ranges;
  }

  MockHub hub;
  const fs::path blobs = hub.cache() / "blobs";
  const fs::path partial = blobs / (hello_sha256 + ".incomplete");
};

TEST_F(Hub, WritesTheStandardLayout) {
  EXPECT_EQ(connect().cached(), std::nullopt);
  EXPECT_EQ(download("sub/a.json"), "hello\n");
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  const fs::path snapshot = hub.cache() / "snapshots" / commit;
  EXPECT_EQ(fs::read_symlink(snapshot / "sub/a.json"), "../../../blobs/" + hello_sha1);
  EXPECT_EQ(fs::read_symlink(snapshot / "w.safetensors"), "../../blobs/" + hello_sha256);
  EXPECT_EQ(test::read_file(hub.cache() / "refs/main"), commit);
  EXPECT_FALSE(fs::exists(partial));
  EXPECT_EQ(connect().cached(), snapshot);
}

TEST_F(Hub, DownloadsEachBlobOnce) {
  download("w.safetensors");
  download("w.safetensors");
  hub->commit = std::string(40, 'b');
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  EXPECT_THAT(hub.take_downloads(), ElementsAre("w.safetensors"));
  EXPECT_EQ(connect().cached()->filename(), std::string(40, 'b'));
}

TEST_F(Hub, ReplacesABlobThatWasDeletedOrCut) {
  test::write_file(blobs / hello_sha256, "hel");
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  fs::remove(blobs / hello_sha256);
  EXPECT_EQ(download("w.safetensors"), "hello\n");
}

TEST_F(Hub, TakesEmptyFilesAndOddNames) {
  hub->files = {{"empty", ""}, {"a b#c?d%20é.json", "odd"}};
  EXPECT_EQ(download("empty"), "");
  EXPECT_EQ(download("a b#c?d%20é.json"), "odd");
}

TEST_F(Hub, WorksWithAMirrorThatSaysLess) {
  hub->listing = R"({"siblings": [{"rfilename": "w.safetensors"}]})";
  hub->announce_sizes = false;
  hub->etags["sub/a.json"] = "opaque-1";
  int64_t total = 0;
  EXPECT_EQ(download("w.safetensors", [&](auto, auto, int64_t all) { total = all; }), "hello\n");
  EXPECT_EQ(total, 6);
  EXPECT_EQ(download("sub/a.json"), "hello\n");
  EXPECT_EQ(connect().cached()->filename(), commit);
}

TEST_F(Hub, ResumesWhatWasLeft) {
  test::write_file(partial, "hel");
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  EXPECT_THAT(take_ranges(), ElementsAre("bytes=3-"));
}

TEST_F(Hub, OnlyChecksAPartialFileThatIsWhole) {
  test::write_file(partial, "hello\n");
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  EXPECT_THAT(take_ranges(), IsEmpty());
}

TEST_F(Hub, StartsOverWhereItCannotResume) {
  for (const bool sizes : {true, false}) {
    hub->announce_sizes = sizes;
    test::write_file(partial, "far too long");
    EXPECT_EQ(download("w.safetensors"), "hello\n");
    fs::remove_all(hub.cache());
  }
  hub->ignore_range = true;
  test::write_file(partial, "hel");
  EXPECT_EQ(download("w.safetensors"), "hello\n");
}

TEST_F(Hub, OutlastsAnyNumberOfDropsThatMakeProgress) {
  hub->bytes_per_response = 1;
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  EXPECT_THAT(take_ranges(), ElementsAre("", "bytes=1-", "bytes=2-", "bytes=3-", "bytes=4-", "bytes=5-"));
}

TEST_F(Hub, GivesUpOnDropsThatMakeNone) {
  hub->bytes_per_response = 2;
  hub->ignore_range = true;
  EXPECT_THROWS(Error, download("w.safetensors"), "cannot download w.safetensors");
  EXPECT_EQ(test::read_file(partial), "he");
}

TEST_F(Hub, RetriesABusyServerAtEachStep) {
  hub->next_statuses = {503, 429, 0, 500, 0, 0, 502};
  EXPECT_EQ(download("w.safetensors"), "hello\n");
  hub.take_requests();
  hub->status = 503;
  EXPECT_THROWS(Error, connect().latest(), "HTTP 503");
  EXPECT_EQ(hub.take_requests().size(), 5);
  EXPECT_THROWS(Error, connect().latest(HubRepository::RetryPolicy::Brief), "HTTP 503");
  EXPECT_EQ(hub.take_requests().size(), 1);
}

TEST_F(Hub, ARefusedConnectionIsNotTheUsersFault) {
  const DeadPort port;
  const ScopedEnvironment endpoint("HF_ENDPOINT", "http://me:secret@" + port.address);
  try {
    connect().latest();
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(typeid(error), typeid(Error));
    EXPECT_THAT(error.what(), HasSubstr("the connection to http://127.0.0.1:"));
    EXPECT_THAT(error.what(), Not(HasSubstr("secret")));
  }
}

TEST_F(Hub, ASilentServerCanBeLeft) {
  const DeadPort port;
  ASSERT_EQ(listen(port.holder.get(), 8), 0);
  const ScopedEnvironment endpoint("HF_ENDPOINT", "http://" + port.address);
  const ScopedEnvironment patient("HF_HUB_ETAG_TIMEOUT", "3600");
  EXPECT_THROW(connect([](auto...) { throw Cancelled(); }).latest(), Cancelled);
  EXPECT_THROWS(Error, connect().latest(HubRepository::RetryPolicy::Brief), "timed out");
}

TEST_F(Hub, DeletesADownloadThatFailsItsChecksum) {
  hub->etags = {{"sub/a.json", hello_sha1}, {"w.safetensors", hello_sha256}};
  for (const char* file : {"sub/a.json", "w.safetensors"}) {
    hub->files[file] = "jello\n";
    EXPECT_THROWS(Error, download(file), "does not match its checksum");
    EXPECT_TRUE(fs::is_empty(blobs));
  }
  EXPECT_FALSE(fs::exists(hub.cache() / "snapshots"));
}

TEST_F(Hub, CancellingLeavesAFileToResume) {
  int64_t reached = 0;
  const auto cancel = [&](std::string_view, int64_t done, int64_t) {
    reached = done;
    if (done > 0) throw Cancelled();
  };
  EXPECT_THROW(download("large.safetensors", cancel), Cancelled);
  const int64_t kept = reached;

  const std::string large = hub->files["large.safetensors"];
  const auto watch = [&](std::string_view file, int64_t done, int64_t total) {
    if (file != "large.safetensors") return;
    EXPECT_GE(done, std::exchange(reached, done));
    EXPECT_EQ(total, std::ssize(large));
  };
  EXPECT_TRUE(download("large.safetensors", watch) == large);
  EXPECT_EQ(reached, std::ssize(large));
  EXPECT_THAT(take_ranges(), ElementsAre("", formatted("bytes={}-", kept)));
}

TEST_F(Hub, WaitsForWhoeverHoldsTheLock) {
  const fs::path file = hub.home() / "hub/.locks/models--owner--model" / (hello_sha256 + ".lock");
  test::write_file(file, "");
  Descriptor lock(open(file.c_str(), O_RDWR));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);
  const auto finish_elsewhere = [&](std::string_view, int64_t, int64_t total) {
    if (total == 0) return;
    test::write_file(blobs / hello_sha256, "hello\n");
    lock.reset();
  };
  EXPECT_EQ(download("w.safetensors", finish_elsewhere), "hello\n");
  EXPECT_THAT(hub.take_downloads(), IsEmpty());
}

TEST_F(Hub, TheTokenGoesToTheHubAlone) {
  const ScopedEnvironment token("HF_TOKEN", "hf_secret");
  download("w.safetensors");
  const auto requests = hub.take_requests();
  ASSERT_TRUE(requests.back().at_store);
  for (const auto& request : requests) EXPECT_EQ(request.authorization, request.at_store ? "" : "Bearer hf_secret");
}

TEST_F(Hub, APublicModelNeedsNoValidToken) {
  const ScopedEnvironment token("HF_TOKEN", "hf_expired");
  hub->only_authorization = "";
  EXPECT_EQ(download("w.safetensors"), "hello\n");
}

TEST_F(Hub, AMirrorGetsTheSavedTokenOnlyWhereItAsksAndMay) {
  test::write_file(hub.home() / "token", "hf_saved");
  download("w.safetensors");
  for (const auto& request : hub.take_requests()) EXPECT_EQ(request.authorization, "");
  hub->only_authorization = "Bearer hf_saved";
  EXPECT_EQ(download("sub/a.json"), "hello\n");

  hub.take_requests();
  const ScopedEnvironment never("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
  EXPECT_THROWS(InputError, connect().latest(), "HTTP 401");
  for (const auto& request : hub.take_requests()) EXPECT_EQ(request.authorization, "");
}

TEST_F(Hub, WaitsAsLongAsItIsAskedTo) {
  for (const httplib::Headers& headers :
       {httplib::Headers{{"Retry-After", "1"}}, httplib::Headers{{"RateLimit", R"("api";r=0;t=1)"}}}) {
    hub->error_headers = headers;
    hub->next_statuses = {429};
    const auto earliest = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    EXPECT_EQ(connect().latest().commit, commit);
    EXPECT_GE(std::chrono::steady_clock::now(), earliest);
  }
  hub->error_headers = {{"Retry-After", "7200"}};
  hub->status = 429;
  EXPECT_THROWS(Error, connect().latest(), "try again in 7200 s");
}

TEST_F(Hub, ExplainsRefusals) {
  EXPECT_THROWS(InputError, download("absent"), "'owner/model' has no file 'absent'");
  for (const int status : {401, 404}) {
    hub->status = status;
    EXPECT_THROWS(InputError, connect().latest(), "'owner/model' was not found");
  }
  hub->error_code = "GatedRepo";
  for (const int status : {401, 403}) {
    hub->status = status;
    EXPECT_THROWS(InputError, connect().latest(), "accept its terms");
  }
  hub->status = 0;
  hub->listing = "<html>Join our wifi</html>";
  EXPECT_THROWS(Error, connect().latest(), "instead of a list of files");
}

TEST_F(Hub, OfflineSendsNothing) {
  const ScopedEnvironment offline("HF_HUB_OFFLINE", "True");
  EXPECT_THROWS(InputError, connect().latest(), "HF_HUB_OFFLINE is set");
  EXPECT_THAT(hub.take_requests(), IsEmpty());
}

TEST_F(Hub, NamesFromTheServerStayInTheCache) {
  hub->etags["w.safetensors"] = "../../outside";
  EXPECT_THROWS(Error, download("w.safetensors"), "cannot be a name in the cache");
  EXPECT_THROWS(Error, download("../../../outside"), "cannot be a name in the cache");
  EXPECT_THROWS(Error, download(hub.home() / "outside"), "cannot be a name in the cache");
  hub->commit = "..";
  EXPECT_THROWS(Error, download("sub/a.json"), "cannot be a name in the cache");
  EXPECT_TRUE(fs::is_empty(hub.home()));
}

TEST_F(Hub, FindsTheCacheAsHuggingfaceHubDoes) {
  const auto cache = [] { return HubSettings::from_environment().cache; };
  const ScopedEnvironment user("HOME", hub.home());
  const ScopedEnvironment no_home("HF_HOME", std::nullopt);
  const ScopedEnvironment no_xdg("XDG_CACHE_HOME", std::nullopt);
  EXPECT_EQ(cache(), hub.home() / ".cache/huggingface/hub");
  const ScopedEnvironment xdg("XDG_CACHE_HOME", hub.home() / "xdg");
  EXPECT_EQ(cache(), hub.home() / "xdg/huggingface/hub");
  const ScopedEnvironment home("HF_HOME", "~/home");
  EXPECT_EQ(cache(), hub.home() / "home/hub");
  const ScopedEnvironment old("HUGGINGFACE_HUB_CACHE", "old");
  EXPECT_EQ(cache(), "old");
  const ScopedEnvironment present("HF_HUB_CACHE", "present");
  EXPECT_EQ(cache(), "present");
}

TEST_F(Hub, ReadsTheTokenAndTheEndpoint) {
  EXPECT_EQ(HubSettings::from_environment().token, "");
  test::write_file(hub.home() / "token", "\xef\xbb\xbfhf_saved\r\n");
  EXPECT_EQ(HubSettings::from_environment().token, "hf_saved");
  {
    const ScopedEnvironment token("HF_TOKEN", "hf_set");
    EXPECT_EQ(HubSettings::from_environment().token, "hf_set");
    const ScopedEnvironment two_lines("HF_TOKEN", "hf_a\r\nX-Other: b");
    EXPECT_THROWS(InputError, HubSettings::from_environment(), "HF_TOKEN: a token is one word");
  }
  const ScopedEnvironment slash("HF_ENDPOINT", HubSettings::from_environment().endpoint + "/");
  EXPECT_EQ(download("sub/a.json"), "hello\n");
  const ScopedEnvironment folder("HF_ENDPOINT", "file://" + hub.home().string());
  EXPECT_THROWS(InputError, connect(), "not a URL");
}

TEST(HubCertificates, TheVariablesComeFirst) {
  const ScopedEnvironment none("SSL_CERT_FILE", std::nullopt);
  const ScopedEnvironment curl("CURL_CA_BUNDLE", "curl.pem");
  EXPECT_EQ(find_ca_bundle(), "curl.pem");
  const ScopedEnvironment ssl("SSL_CERT_FILE", "ssl.pem");
  EXPECT_EQ(find_ca_bundle(), "ssl.pem");
}

TEST(HubNames, AreAnOwnerAndAModel) {
  EXPECT_TRUE(is_hub_name("stabilityai/stable-diffusion-xl-base-1.0"));
  EXPECT_TRUE(is_hub_name("owner/model@v1.0"));
  EXPECT_FALSE(is_hub_name("owner/model@../.."));
  EXPECT_TRUE(is_hub_name("SG161222/RealVisXL_V4.0"));
  for (const char* text : {"", "model", "./model", "../model", "/model", "a/b/c", "a/", "a/b c", "a--b/c", "a/b?c"}) {
    EXPECT_FALSE(is_hub_name(text)) << text;
  }
}

}  // namespace
}  // namespace tandem
