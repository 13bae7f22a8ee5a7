#include "request/fields.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"
#include "request/names.h"
#include "support/throws.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

Request with(std::string_view name, std::string_view text, Request request = {}) {
  std::ranges::find(request_fields(), name, &Field::name)->parse(request, text);
  return request;
}

TEST(Fields, SizeIsReadAsPeopleWriteIt) {
  for (const char* text : {"1024x768", "1024X768", "1024×768", " 1024 x 768 "}) {
    EXPECT_EQ(with("size", text).size, (Size{1024, 768})) << text;
  }
  EXPECT_EQ(with("size", "512").size, (Size{512, 512}));
}

TEST(Fields, ABadSizeComesWithOneThatWorks) {
  EXPECT_THROWS(InputError, with("size", "1001x768"),
                "--size 1001x768: each side must be a multiple of 8; try 1000x768");
  EXPECT_THROWS(InputError, with("size", "1023x4095"), "try 1024x4096");
  EXPECT_THROWS(InputError, with("size", "56x4104"), "from 64 to 4096; try 64x4096");
  EXPECT_THROWS(InputError, with("size", "4294968320x512"), "try 4096x512");
  for (const char* text : {"", "x", "512x", "x512", "512x512x3", "512,512", "512.0", "large", "99999999999999999999"}) {
    EXPECT_THROWS(InputError, with("size", text), "such as 1024x768") << text;
  }
}

TEST(Fields, NumbersKeepToTheirLimits) {
  for (const char* text : {"0", "1001", "-3", "2.5", "ten", "", "4294967297"}) {
    EXPECT_THROWS(InputError, with("steps", text), "from 1 to 1000") << text;
  }
  for (const char* text : {"-0.1", "100.01", "nan", "inf", "1e999", "7,5", ""}) {
    EXPECT_THROWS(InputError, with("guidance", text), "from 0 to 100") << text;
  }
  for (const char* text : {"-2", "9223372036854775808", "0x10"}) {
    EXPECT_THROWS(InputError, with("seed", text), "from 0 to 9223372036854775807") << text;
  }
  EXPECT_THROWS(InputError, with("count", "10001"), "--count 10001: ");
}

TEST(Fields, SomeValuesClearAField) {
  EXPECT_EQ(with("seed", "-1", {.seed = 3}), Request());
  EXPECT_EQ(with("negative", " ", {.negative = "blur"}), Request{.negative = ""});
  EXPECT_EQ(with("schedule", "Automatic", {.schedule = Schedule::Karras}), Request());
}

TEST(Fields, APromptIsBoundedUtf8) {
  EXPECT_EQ(with("prompt", "\x7f\u0080\u07ff\u0800\ud7ff\ue000\U00010000\U0010ffff").prompt.size(), 22);
  EXPECT_THROWS(InputError, with("prompt", std::string(16385, 'a')), "prompt: 16385 bytes is too long");
  EXPECT_THROWS(InputError, with("negative", "a\0b"sv), "--negative: it holds a NUL");
  for (const char* text : {"tr\xe8s", "\x80", "\xe4\xb8", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xed\xbf\xbf",
                           "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"}) {
    EXPECT_THROWS(InputError, with("prompt", text), "not valid UTF-8");
  }
}

TEST(Fields, AMessageShowsAnOddValueSafely) {
  EXPECT_THROWS(InputError, with("steps", "\x1b[2J"), R"(--steps '\x1b[2J': )");
  EXPECT_THROWS(InputError, with("steps", ""), "--steps '': ");
  EXPECT_THROWS(InputError, with("steps", "\xff"), "--steps: ");
}

TEST(Names, TakeA1111sSpellingsInAnyCase) {
  for (const char* text : {"euler-a", "Euler a", "EULER_A", "k_euler_a", "k_euler_ancestral"}) {
    EXPECT_EQ(parse_sampler(text), Sampler::EulerAncestral) << text;
  }
  EXPECT_EQ(parse_sampler("k_euler"), Sampler::Euler);
  EXPECT_EQ(parse_schedule("KARRAS"), Schedule::Karras);
  EXPECT_EQ(parse_schedule("Uniform"), Schedule::Uniform);
  EXPECT_EQ(parse_rng("NV"), Rng::Cuda);
}

TEST(Names, OthersGetTheList) {
  EXPECT_THROWS(InputError, with("sampler", "DPM fast"), "--sampler 'DPM fast': Tandem supports only euler, euler-a");
  EXPECT_THROWS(InputError, with("sampler", ""), "supports only");
  EXPECT_THROWS(InputError, with("schedule", "kl-optimal"), "only leading, trailing, linspace, karras, exponential");
  EXPECT_THROWS(InputError, with("rng", "automatic"), "only cpu, cuda");
}

}  // namespace
}  // namespace tandem
