#include "io/labels.h"

#include "support/expect.h"

namespace pippin::test {
namespace {

using namespace std::string_literals;
using Labels = std::vector<std::string>;

TEST(Labels, ReadsEveryEncodingAndLineEnding) {
  for (const std::string& text :
       {"a\né"s, "a\né\n"s, "a\r\né\r\n\r\n"s, "a\ré\r"s, "\xEF\xBB\xBF a\t\né \n \n"s,
        "\xFF\xFE\x61\0\r\0\n\0\xE9\0"s, "\xFE\xFF\0\x61\0\n\0\xE9"s}) {
    EXPECT_EQ(parse_labels(text), (Labels{"a", "é"}));
  }
}

TEST(Labels, ABlankLineKeepsItsClassNumber) {
  EXPECT_EQ(parse_labels("\ncat\n\ndog, hound\n"), (Labels{"", "cat", "", "dog, hound"}));
}

TEST(Labels, RefusesWhatIsNotText) {
  EXPECT_TRUE(refuses([] { parse_labels("\n \n"); }, "no labels"));
  EXPECT_TRUE(refuses([] { parse_labels("tea\ncaf\xE9\n"); }, "line 2 is not UTF-8"));
  EXPECT_TRUE(refuses([] { parse_labels("a\0b\0"s); }, "line 1 is not UTF-8"));
  EXPECT_TRUE(refuses([] { parse_labels("\xFF\xFE\x61"); }, "byte 2 is not valid UTF-16"));
}

}  // namespace
}  // namespace pippin::test
