#include <cmath>
#include <limits>
#include <vector>

#include "base/bytes.h"
#include "base/config.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/lru_cache.h"
#include "base/parallel.h"
#include "base/quantised.h"
#include "base/system.h"
#include "base/text.h"
#include "support/files.h"
#include "support/throws.h"

namespace tandem {
namespace {

TEST(Bytes, ReadsUnitsAsBytesInAnyCase) {
  EXPECT_EQ(parse_bytes("6GiB", "x"), 6 * kGiB);
  EXPECT_EQ(parse_bytes(" 8 gb", "x"), 8'000'000'000);
  EXPECT_EQ(parse_bytes("1.5g", "x"), 3 * kGiB / 2);
  EXPECT_EQ(parse_bytes("4096", "x"), 4096);
  EXPECT_EQ(parse_rate("6GB/s", "x"), 6e9);
  for (const char* bad : {"", "GiB", "-1GiB", "6 gigs", "nan", "1e30", "6iB"}) {
    EXPECT_THROWS(InputError, parse_bytes(bad, "--max-memory"), "--max-memory") << bad;
  }
}

TEST(DTypes, RoundToNearestEvenInVectorAndScalarCode) {
  const auto round_trip = [](float value, DType dtype) {
    std::vector<float> wide(9, value);  // Eight go through the vector loop, and one through the tail.
    std::vector<uint16_t> narrow(9);
    convert(wide.data(), DType::F32, narrow.data(), dtype, 9);
    convert(narrow.data(), dtype, wide.data(), DType::F32, 9);
    EXPECT_EQ(narrow[0], narrow[8]);
    return wide[8];
  };
  EXPECT_EQ(round_trip(2049, DType::F16), 2048);
  EXPECT_EQ(round_trip(2051, DType::F16), 2052);
  EXPECT_EQ(round_trip(70000, DType::F16), std::numeric_limits<float>::infinity());
  EXPECT_EQ(round_trip(257, DType::BF16), 256);
  EXPECT_EQ(round_trip(259, DType::BF16), 260);
  EXPECT_TRUE(std::isnan(round_trip(std::nanf(""), DType::BF16)));
}

TEST(Text, QuotesSafelyAndSuggests) {
  EXPECT_EQ(quote("a\x1b[2J"), "'a\\x1b[2J'");
  EXPECT_TRUE(quote(std::string(119, 'a') + "中").ends_with("a...'"));
  const std::vector<std::string> names = {"up_blocks", "mid_block"};
  EXPECT_EQ(closest("mid_blocks", names), "mid_block");
  EXPECT_EQ(closest("banana", names), std::nullopt);
}

TEST(Configs, RefuseWhatWasNotRead) {
  Config config("\xef\xbb\xbf{\"a\": 2, \"off\": false, \"none\": null, \"_name\": 1, \"extra\": 0}", "f.json");
  EXPECT_EQ(config.integers("a", 3, 1), (std::vector<int64_t>{2, 2, 2}));
  EXPECT_THROWS(InputError, config.reject_unread(), "f.json: 'extra' is 0");
  EXPECT_THROWS(InputError, config.require("a", "1"), "supports only 1");
  EXPECT_THROWS(InputError, config.flag("a", true), "expected true or false");
  config.ignore({"extra"});
  EXPECT_NO_THROW(config.reject_unread());
}

TEST(Configs, RefuseBrokenAndDeepJson) {
  EXPECT_THROWS(InputError, Config("{\"a\": ", "f.json"), "f.json: not valid JSON");
  EXPECT_THROWS(InputError, Config(std::string(100000, '['), "f.json"), "nested");
}

TEST(JsonTexts, HaveTheirValuesCountedWhateverTheirStringsHold) {
  const std::pair<std::string_view, int> cases[] = {
      {"7", 1},
      {"[ ]", 1},
      {R"({"a": {}, "b": [1, null]})", 5},
      {R"(["[,{", "\",", ""])", 4},
      {R"(["\\", "\\\",,", 1])", 4},
  };
  for (const auto& [text, values] : cases) {
    EXPECT_FALSE(has_more_json_values(text, values)) << text;
    EXPECT_TRUE(has_more_json_values(text, values - 1)) << text;
  }
}

TEST(LruCaches, ForgetTheLeastRecentlyUsed) {
  LruCache<int, int> cache(2);
  int made = 0;
  for (const int key : {1, 2, 1, 3, 1}) cache.get(key, [&] { return ++made; });
  EXPECT_EQ(made, 3);
  EXPECT_EQ(cache.get(2, [&] { return ++made; }), 4);
}

TEST(Parallel, RethrowsFromAWorker) {
  EXPECT_THROWS(Error, parallel_for(8, 1, [](int64_t, int64_t) { throw Error("inside"); }), "inside");
}

TEST(Parallel, LoopsNest) {
  std::vector<int> visits(100 * 50);
  parallel_for(100, 1, [&](int64_t outer, int64_t) {
    parallel_for(50, 7, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ++visits[outer * 50 + i];
    });
  });
  EXPECT_EQ(visits, std::vector(visits.size(), 1));
}

TEST(System, HostMemoryKeepsWithinAParentCgroup) {
  const test::TempFolder root;
  test::write_file(root / "proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\n");
  EXPECT_EQ(host_memory(root.path()).available, 800 * kKiB);
  test::write_file(root / "proc/self/cgroup", "0::/a/b\n");
  test::write_file(root / "sys/fs/cgroup/a/b/memory.max", "max\n");
  test::write_file(root / "sys/fs/cgroup/a/memory.max", "5000\n");
  test::write_file(root / "sys/fs/cgroup/a/memory.current", "3000\n");
  test::write_file(root / "sys/fs/cgroup/a/memory.stat", "anon 2000\ninactive_file 1000\n");
  EXPECT_EQ(host_memory(root.path()).total, 5000);
  EXPECT_EQ(host_memory(root.path()).available, 3000);
}

/// The codes of a row that starts with these values, and what they stand for.
std::pair<std::vector<int>, std::vector<float>> through(DType dtype, std::vector<float> values) {
  const size_t count = values.size();
  values.resize(kQuantisedMultiple);
  std::vector<std::byte> row(kQuantisedMultiple + tail_bytes(dtype));
  quantise_row(values, dtype, row.data());
  dequantise_row(row.data(), dtype, values);
  values.resize(count);
  std::vector<int> codes;
  for (size_t i = 0; i < count; ++i) codes.push_back(std::to_integer<int>(row[i]));
  return {codes, values};
}

TEST(Quantised, Int8RoundsToTheNearestEvenStep) {
  const auto [codes, values] = through(DType::I8, {-254, 1, 3, 5, 100.9F});
  EXPECT_EQ(codes, (std::vector{0x81, 0, 2, 2, 50}));
  EXPECT_EQ(values, (std::vector<float>{-254, 0, 4, 4, 100}));
}

TEST(Quantised, Fp8IsE4M3WithItsSubnormals) {
  const auto [codes, values] = through(DType::F8, {-896, 2, 34, 38, 0x1p-8F, 0x1p-10F});
  EXPECT_EQ(codes, (std::vector{0xfe, 0x38, 0x58, 0x5a, 1, 0}));
  EXPECT_EQ(values, (std::vector<float>{-896, 2, 32, 40, 0x1p-8F, 0}));
}

TEST(Quantised, ARowOfZerosStaysZero) {
  for (const DType dtype : {DType::I8, DType::F8}) EXPECT_EQ(through(dtype, {0, 0}).second, std::vector<float>(2));
}

// ComfyUI's matrix: each base-4 digit in which the row and the column add up to 3 flips the sign.
TEST(Rotation, IsTheRegularHadamardMatrixOnEachGroup) {
  for (const auto& [width, group] : {std::pair{48, 16}, {640, 64}, {1280, 256}}) {
    for (const int column : {0, 6, group - 1, group + 9}) {
      std::vector<float> values(width);
      values[column] = 1;
      rotate(values);
      for (int row = 0; row < width; ++row) {
        float expected = row / group == column / group ? 1 : 0;
        for (int digit = 1; digit < group; digit *= 4)
          expected *= row / digit % 4 + column / digit % 4 == 3 ? -0.5F : 0.5F;
        ASSERT_EQ(values[row], expected) << width << ' ' << row << ' ' << column;
      }
    }
  }
}

}  // namespace
}  // namespace tandem
