#include "plan/known_cards.h"

#include <gtest/gtest.h>

#include "base/bytes.h"
#include "base/error.h"
#include "support/throws.h"

namespace tandem {
namespace {

DeviceProfile only_card(std::string_view list) {
  const std::vector<DeviceProfile> cards = parse_hardware(list);
  EXPECT_EQ(cards.size(), 1) << list;
  return cards.at(0);
}

TEST(KnownCards, AreReadFromAList) {
  const auto cards = parse_hardware("NVIDIA GeForce RTX 3060 Ti, 2x rtx4090, 3080:12GiB, 6gb");
  ASSERT_EQ(cards.size(), 5);
  EXPECT_EQ(cards[0].name, "RTX 3060 Ti");
  EXPECT_EQ(cards[2].name, "RTX 4090");
  EXPECT_EQ(cards[3].limit_bytes, 12 * kGiB);
  EXPECT_EQ(cards[4].limit_bytes, 6'000'000'000);
  EXPECT_THROWS(InputError, parse_hardware("voodoo2"), "'voodoo2'");
}

TEST(KnownCards, AnswerToTheNamesThatPeopleUse) {
  EXPECT_EQ(only_card("NVIDIA GeForce RTX 4070 Laptop GPU").name, "RTX 4070 Laptop");
  EXPECT_EQ(only_card("4070 mobile").name, "RTX 4070 Laptop");
  EXPECT_EQ(only_card("4070S").name, "RTX 4070 Super");
  EXPECT_EQ(only_card("RTX 4070 Ti SUPER").name, "RTX 4070 Ti Super");
  EXPECT_EQ(only_card("GeForce RTX 2080 Super with Max-Q Design").name, "RTX 2080 Super Laptop");
  EXPECT_EQ(only_card("2070 Max-Q").name, "RTX 2070 Laptop");
  EXPECT_EQ(only_card("a100").name, "A100");
}

TEST(KnownCards, TakeTheirMemoryFromTheNameAndALimitFromAColon) {
  constexpr int64_t kMargin = 256 * kMiB;
  EXPECT_EQ(only_card("4060ti").limit_bytes, 8 * kGiB - kMargin);
  EXPECT_EQ(only_card("4060ti16gb").limit_bytes, 16 * kGiB - kMargin);
  EXPECT_EQ(only_card("RTX 3060 8G").limit_bytes, 8 * kGiB - kMargin);
  EXPECT_EQ(only_card("3060 8GiB").name, "RTX 3060");
  EXPECT_EQ(only_card("A100 80GB").name, "A100");
  EXPECT_EQ(only_card("3080 12GB:6GiB").limit_bytes, 6 * kGiB);
  EXPECT_EQ(only_card("7.5 GiB").limit_bytes, 15 * kGiB / 2);
  EXPECT_EQ(only_card("3060MiB").limit_bytes, 3060 * kMiB);
}

TEST(KnownCards, AreCountedBeforeOrAfterTheName) {
  for (const std::string_view list : {"2x3090", "3090x2", "2 x RTX 3090", "RTX 3090 X 2", "3090,rtx3090"}) {
    const std::vector<DeviceProfile> cards = parse_hardware(list);
    ASSERT_EQ(cards.size(), 2) << list;
    EXPECT_EQ(cards[1].name, "RTX 3090") << list;
    EXPECT_EQ(cards[1].id, 1) << list;
  }
  EXPECT_THROWS(InputError, parse_hardware("65x3090"), "1 to 64 cards");
  EXPECT_THROWS(InputError, parse_hardware("3090x0"), "1 to 64 cards");
}

TEST(KnownCards, AreListedForANameThatIsNone) {
  for (const std::string_view list : {"4065ti16gb", "3060 0GB", "3060 12", "rtx30", "GTX 16"}) {
    EXPECT_THROWS(InputError, parse_hardware(list), "nor one of");
    EXPECT_THROWS(InputError, parse_hardware(list), list);
  }
}

}  // namespace
}  // namespace tandem
