#include "io/labels.h"

#include "support/expect.h"

namespace pippin::test {
namespace {

using namespace std::string_literals;
using Labels = std::vector<std::string>;

TEST(Labels, ReadsEveryLineEndingAndDropsTheMark) {
  for (const std::string& text :
       {"a\né"s, "a\né\n"s, "a\r\né\r\n\r\n"s, "a\ré\r"s, "\xEF\xBB\xBF a\t\né \n \n"s}) {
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
  EXPECT_TRUE(refuses([] { parse_labels("\xFF\xFE\x61"); }, "UTF-16\n  help: save it as UTF-8"));
}

}  // namespace
}  // namespace pippin::test
