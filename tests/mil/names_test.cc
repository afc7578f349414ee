#include "mil/names.h"

#include "mil/opset.h"
#include "support/expect.h"

namespace pippin::mil {
namespace {

TEST(Names, BecomeLegal) {
  EXPECT_EQ(legal_name("input.1"), "input_1");
  EXPECT_EQ(legal_name("448"), "_448");
  EXPECT_EQ(legal_name("state"), "state_");
  EXPECT_EQ(legal_name(""), "_");
  EXPECT_EQ(legal_name("größe"), "gr____e");
  EXPECT_TRUE(is_identifier("a@1"));
  EXPECT_FALSE(is_identifier("@a"));
  EXPECT_FALSE(is_identifier("a.b"));
}

TEST(Names, StayUniqueWhenASuffixIsAlsoWanted) {
  UniqueNames names;
  EXPECT_EQ(names.claim("a.b"), "a_b");
  EXPECT_EQ(names.claim("a_b_1"), "a_b_1");
  EXPECT_EQ(names.claim("a_b"), "a_b_2");
  EXPECT_EQ(names.claim("a_b_2"), "a_b_2_1");
}

TEST(Opsets, FollowTheOperatingSystems) {
  EXPECT_EQ(parse_min_os("ios15"), Opset::kCoreML5);
  EXPECT_EQ(parse_min_os("macOS14"), Opset::kCoreML7);
  EXPECT_EQ(parse_min_os("macos26"), Opset::kCoreML9);
  EXPECT_EQ(oldest_os(Opset::kCoreML8), "iOS 18 / macOS 15");
  EXPECT_EQ(find_opset(to_string(Opset::kCoreML6)), Opset::kCoreML6);
  EXPECT_TRUE(test::refuses([] { parse_min_os("ios14"); }, "choose from ios15, ios16"));
}

}  // namespace
}  // namespace pippin::mil
