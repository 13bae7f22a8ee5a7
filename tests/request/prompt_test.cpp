#include "request/prompt.h"

#include "base/error.h"
#include "request/unsupported_syntax.h"
#include "support/throws.h"

namespace tandem {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FieldsAre;

auto phrase(const std::string& text, double weight = 1) { return FieldsAre(text, DoubleNear(weight, 1e-12), false); }

TEST(Prompts, BracketsMultiplyAsInA1111) {
  EXPECT_THAT(parse_phrases("a ((red) fox:1.5) [far]"),
              ElementsAre(phrase("a "), phrase("red", 1.65), phrase(" fox", 1.5), phrase(" "), phrase("far", 1 / 1.1)));
}

TEST(Prompts, UnbalancedAndEscapedBracketsAreNoError) {
  EXPECT_THAT(parse_phrases("a) (b"), ElementsAre(phrase("a) "), phrase("b", 1.1)));
  EXPECT_THAT(parse_phrases(R"(miku \(vocaloid\) 4:3)"), ElementsAre(phrase("miku (vocaloid) 4:3")));
  EXPECT_THAT(parse_phrases("(time: noon)"), ElementsAre(phrase("time: noon", 1.1)));
}

TEST(Prompts, BreakIsAWholeWordInCapitals) {
  EXPECT_THAT(parse_phrases("a BREAK b"), ElementsAre(phrase("a "), Phrase{.is_break = true}, phrase(" b")));
  EXPECT_THAT(parse_phrases("BREAKFAST break"), ElementsAre(phrase("BREAKFAST break")));
}

TEST(Prompts, LorasLeaveTheText) {
  const Prompt prompt = parse_prompt("a <lora:ink:0.8>fox<LyCO:oil:0.2:0.5> <3 <cat><lora:chalk>");
  EXPECT_THAT(prompt.phrases, ElementsAre(phrase("a fox <3 <cat>")));
  EXPECT_THAT(prompt.loras, ElementsAre(LoraUse{"ink", 0.8}, LoraUse{"oil", 0.5, 0.2}, LoraUse{"chalk"}));
}

TEST(Prompts, WhatCannotBeDrawnIsRefused) {
  EXPECT_THROWS(InputError, parse_prompt("<lora:ink:strong>"), "'<lora:ink:strong>'");
  EXPECT_THROWS(InputError, parse_prompt(std::string(60, '(') + "fox"), "the limit is 100");
}

TEST(Prompts, OtherProgramsSyntaxIsRefusedByName) {
  for (const auto& [prompt, name] : std::initializer_list<std::pair<std::string, const char*>>{
           {"a [red:green:blue:0.5] circle", "more than two colons"},
           {"${c=red} ${c}", "variables"},
           {"a (red)1.3 car", "weights"},
           {"a (red)++ car", "weights"},
           {"a 1.5::red:: car", "weights"},
           {"a cat --ar 16:9", "options"},
           {"a cat\nNegative prompt: ugly", "settings"},
           {"<hypernet:anime:1>", "hypernetworks"},
           {"<segment:face>", "tags but"},
           {"<lora:ink:0.5", "closing >"}}) {
    EXPECT_THROWS(Unsupported, check_prompt_syntax({.prompt = prompt}), name) << prompt;
    EXPECT_THROWS(Unsupported, check_prompt_syntax({.negative = prompt}), name) << prompt;
    EXPECT_NO_THROW(check_prompt_syntax({.prompt = prompt, .literal = true})) << prompt;
    const std::string escaped = escape_later_syntax(prompt, /*is_negative=*/false);
    EXPECT_NO_THROW(check_prompt_syntax({.prompt = escaped})) << escaped;
  }
  EXPECT_THROWS(Unsupported, check_prompt_syntax({.negative = "<lora:ink:1>"}), "negative prompt");
  EXPECT_THROWS(Unsupported, check_prompt_syntax({.prompt = "a cat AND a dog", .conventions = Conventions::A1111}),
                "AND");
}

TEST(Prompts, WhatAnEarlierVersionDrewAsWordsIsEscaped) {
  for (const auto& [prompt, escaped] :
       std::initializer_list<std::pair<std::string, const char*>>{{"a [red:green:0.5]", R"(a [red:green\:0.5])"},
                                                                  {"a [cow|horse]", R"(a [cow\|horse])"},
                                                                  {"a {red|blue|tan}", R"(a {red\|blue\|tan})"},
                                                                  {"a __hair color__", R"(a _\_hair color__)"}}) {
    EXPECT_NO_THROW(check_prompt_syntax({.prompt = prompt})) << prompt;
    EXPECT_EQ(escape_later_syntax(prompt, /*is_negative=*/false), escaped);
  }
}

TEST(Prompts, WhatOnlyResemblesSuchSyntaxIsWords) {
  for (const char* prompt :
       {"[note: red]", "a | b", "{best}", "^__^", "snake__case__name", "1 <2: 3> 2", "ROCK AND ROLL"}) {
    EXPECT_NO_THROW(check_prompt_syntax({.prompt = prompt})) << prompt;
  }
  EXPECT_THAT(parse_phrases(R"({red\|blue})"), ElementsAre(phrase("{red|blue}")));
}

}  // namespace
}  // namespace tandem
