#include "base/message.h"

#include "support/expect.h"

namespace pippin {
namespace {

TEST(PrintableMessage, KeepsOnlyTheBreaksBeforeIndentedLines) {
  EXPECT_EQ(printable_message("bad\n  help: mend it"), "bad\n  help: mend it");
  EXPECT_EQ(printable_message("bad\nerror: \x1B[2J"), "bad\\x0aerror: \\x1b[2J");
}

}  // namespace
}  // namespace pippin
