#include "formats/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/format.h"
#include "formats/safetensors_bytes.h"
#include "support/files.h"
#include "support/throws.h"

namespace {

enum class Filesystem { Local, NoExclusiveRename, NoLinksEither };
Filesystem filesystem = Filesystem::Local;

int refuse(int code) {
  errno = code;
  return -1;
}

}  // namespace

// These two take the place of the C library's, to imitate filesystems that lack the calls.
extern "C" int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  if (filesystem != Filesystem::Local) return refuse(EINVAL);
  return static_cast<int>(syscall(SYS_renameat2, from_folder, from, to_folder, to, flags));
}

extern "C" int link(const char* from, const char* to) noexcept {
  return filesystem == Filesystem::NoLinksEither ? refuse(EPERM) : linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

namespace tandem {
namespace {
namespace fs = std::filesystem;
using testing::ElementsAre;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

std::string read_part(const File& file, int64_t offset, size_t count) {
  std::string text(count, '?');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

/// Makes writes fail past 16 bytes, as on a full disk.
class FullDisk {
 public:
  FullDisk() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{16, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

class Files : public testing::Test {
 protected:
  std::vector<std::string> names() const {
    std::vector<std::string> found;
    for (const auto& entry : fs::directory_iterator(folder.path())) found.push_back(entry.path().filename());
    return found;
  }

  test::TempFolder folder;
  const fs::path path = folder / "a";
};

TEST_F(Files, ReadsAtAnOffsetAndNamesAShortFile) {
  test::write_file(path, "0123456789");
  const File file = File::open(path);
  EXPECT_EQ(file.size(), 10);
  EXPECT_EQ(read_part(file, 7, 3), "789");
  EXPECT_EQ(read_part(file, 10, 0), "");
  EXPECT_THROWS(InputError, read_part(file, 8, 3), path.string() + " is truncated: it has 10 bytes, and 11");
}

TEST_F(Files, OpensOnlyRegularFiles) {
  EXPECT_THROWS(InputError, File::open(path), path.string() + ": No such file");
  EXPECT_THROWS(InputError, File::open(folder.path()), "is a folder");
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THROWS(InputError, File::open(path), "is a pipe");
}

TEST_F(Files, AScratchFileHasNoNameAndLongOffsets) {
  File file = File::scratch(path / "b");
  constexpr int64_t kFar = int64_t{5} << 30;
  file.write(kFar, bytes_of("far"));
  file.write(0, bytes_of("near"));
  EXPECT_EQ(read_part(file, kFar, 3) + read_part(file, 0, 4), "farnear");
  EXPECT_EQ(file.size(), kFar + 3);
  EXPECT_TRUE(fs::is_empty(path / "b"));
}

TEST_F(Files, AScratchFileNamesItsFolder) {
  File file = File::scratch(folder.path());
  EXPECT_THROWS(Error, FullDisk full; file.write(0, bytes_of(std::string(99, 'x'))), folder.path().string());
  test::write_file(path, "");
  EXPECT_THROWS(InputError, File::scratch(path), path.string());
}

TEST_F(Files, ReadTextKeepsEveryByteUpToItsLimit) {
  const std::string text = std::string("a\r\n\0", 4) + std::string(200'000, 'b');
  test::write_file(path, text);
  EXPECT_EQ(read_text(path, std::ssize(text)), text);
  EXPECT_THROWS(InputError, read_text(path, std::ssize(text) - 1), "larger than the limit");
}

TEST_F(Files, ReadTextNamesWhatItFound) {
  EXPECT_THROWS(InputError, read_text(path, 999), path.string() + ": No such file");
  EXPECT_THROWS(InputError, read_text(folder.path(), 999), "is a folder");
  test::write_file(path, test::kLfsPointer);
  EXPECT_THROWS(InputError, read_text(path, 999), "is a Git LFS pointer");
}

TEST_F(Files, TextGoesThroughAPipe) {
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const std::string text(300'000, 'x');
  {
    const std::jthread writer([&] { write_atomically(path, text); });
    EXPECT_EQ(read_text(path, 300'000), text);
  }
  const std::jthread writer([&] { write_atomically(path, "12345"); });
  EXPECT_THROWS(InputError, read_text(path, 4), "larger than the limit");
  EXPECT_TRUE(fs::is_fifo(path));
}

TEST_F(Files, AnAtomicWriteReplacesTheFileAndKeepsItsMode) {
  write_atomically(path, "old");
  fs::permissions(path, fs::perms(0640));
  const File reader = File::open(path);
  write_atomically(path, "newer");
  EXPECT_EQ(test::read_file(path), "newer");
  EXPECT_EQ(read_part(reader, 0, 3), "old");
  EXPECT_EQ(fs::status(path).permissions(), fs::perms(0640));
  EXPECT_THAT(names(), ElementsAre("a"));
}

TEST_F(Files, AFailedWriteLeavesTheOldFileAndNothingElse) {
  write_atomically(path, "old");
  EXPECT_THROWS(Error, FullDisk full; write_atomically(path, std::string(99, 'x')), "free some space");
  EXPECT_THROWS(Error, FullDisk full; write_new(folder / "b", std::string(99, 'x')), "free some space");
  EXPECT_THROWS(InputError, write_atomically(folder / "none/a", "x"), "none/a: No such file");
  EXPECT_THROWS(InputError, write_atomically(folder.path(), "x"), "Is a directory");
  EXPECT_THROWS(InputError, write_atomically(folder / std::string(300, 'n'), "x"), "too long");
  EXPECT_EQ(test::read_file(path), "old");
  EXPECT_THAT(names(), ElementsAre("a"));
}

TEST_F(Files, AnAtomicWriteFollowsALink) {
  fs::create_symlink("target", path);
  write_atomically(path, "x");
  EXPECT_TRUE(fs::is_symlink(path));
  EXPECT_EQ(test::read_file(folder / "target"), "x");
}

TEST_F(Files, ALinkToADescriptorAppendsAsTheShellAsked) {
  test::write_file(folder / "log", "one ");
  const Descriptor log(open((folder / "log").c_str(), O_WRONLY | O_APPEND));
  fs::create_symlink(formatted("/proc/self/fd/{}", log.get()), path);  // As /dev/stdout is.
  write_atomically(path, "two");
  EXPECT_EQ(test::read_file(folder / "log"), "one two");
}

class NewFiles : public Files, public testing::WithParamInterface<Filesystem> {
  void SetUp() override { filesystem = GetParam(); }
  void TearDown() override { filesystem = Filesystem::Local; }
};

TEST_P(NewFiles, OneOfManyWritersWins) {
  std::atomic<int> winners = 0;
  std::atomic<int> winner = -1;
  std::vector<std::jthread> writers;
  writers.reserve(8);
  for (int i = 0; i < 8; ++i) {
    writers.emplace_back([&, i] {
      if (!write_new(path, std::string(1'000'000, static_cast<char>('0' + i)))) return;
      ++winners;
      winner = i;
    });
  }
  writers.clear();
  EXPECT_EQ(winners, 1);
  EXPECT_TRUE(test::read_file(path) == std::string(1'000'000, static_cast<char>('0' + winner)));
  EXPECT_THAT(names(), ElementsAre("a"));
}

TEST_P(NewFiles, ABrokenLinkHoldsItsName) {
  fs::create_symlink("target", path);
  EXPECT_FALSE(write_new(path, "x"));
  EXPECT_THAT(names(), ElementsAre("a"));
}

INSTANTIATE_TEST_SUITE_P(On, NewFiles,
                         testing::Values(Filesystem::Local, Filesystem::NoExclusiveRename, Filesystem::NoLinksEither));

}  // namespace
}  // namespace tandem
