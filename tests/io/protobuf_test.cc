#include "io/protobuf.h"

#include <sys/mman.h>

#include <algorithm>

#include "support/expect.h"

namespace pippin::test {
namespace {

using namespace std::string_literals;
using protobuf::FieldReader;
using protobuf::Message;

TEST(Protobuf, ReadsEachWireTypeAndSkipsTheRest) {
  const std::string bytes =
      "\x08\x96\x01\x11........\x1A\x02hi\x25\0\0\xC0\x3F\x2D....\x32\x01.\x38\x07"s;
  FieldReader f({bytes});
  ASSERT_TRUE(f.next());
  EXPECT_EQ(f.integer(), 150);
  ASSERT_TRUE(f.next() && f.next());
  const protobuf::Encoded inner = f.message();
  EXPECT_EQ(inner.bytes, "hi");
  EXPECT_EQ(inner.offset, 14);
  ASSERT_TRUE(f.next());
  EXPECT_EQ(f.real(), 1.5f);
  ASSERT_TRUE(f.next() && f.next() && f.next());
  EXPECT_EQ(f.number(), 7);
  EXPECT_FALSE(f.next());
}

TEST(Protobuf, JoinsPackedAndSingleEntriesAndTakesTheLastScalar) {
  const Bytes file("\x08\x01\x0A\x02\x02\x03\x08\x04\x15\0\0\x80\x3F\x12\x04\0\0\0\x40"s);
  const Message message(file);
  EXPECT_EQ(message.integers(1), (Ints{1, 2, 3, 4}));
  EXPECT_EQ(message.integer(1), 4);
  EXPECT_TRUE(identical(message.reals(2), Tensor::of<float>({2}, {1, 2})));
  EXPECT_TRUE(refuses([&] { message.text(1); }, "at byte 6 has wire type 0 where 2 is expected"));
  EXPECT_EQ(message.text(9), "");
  EXPECT_FALSE(message.message(9).has(1));
}

TEST(Protobuf, DamageIsPlacedInTheWholeFile) {
  // The damaged message is field 2 of the file, and starts at byte 4.
  const auto refused = [](const std::string& inner, std::string_view text) {
    const Bytes file("\x08\x01\x12" + std::string(1, static_cast<char>(inner.size())) + inner +
                     "\x18\x01\x18\x01");
    return refuses([&] { Message(file).message(2).reals(1); }, text);
  };
  EXPECT_TRUE(refused("\x0A\x04..", "field 1 at byte 4 needs 4 bytes, but only 2 are left"));
  EXPECT_TRUE(refused("\x10\x01\x10\x80", "field 2 at byte 6 has a number that does not end"));
  EXPECT_TRUE(refused("\x0A\x03...", "field 1 at byte 4 ends in the middle of a number"));
  EXPECT_TRUE(refused("\x08\x01", "field 1 at byte 4 has wire type 0 where 5 is expected"));
  EXPECT_TRUE(refused("\x0B", "a field at byte 4 has no valid number and wire type"));
  EXPECT_TRUE(refused("\0"s, "a field at byte 4 has no valid number and wire type"));
  EXPECT_TRUE(refused("\x0A\x80\x80\x80\x80\x10", "needs 4294967296 bytes"));
}

TEST(Protobuf, AFieldMayBeLongerThanFourGigabytes) {
  constexpr size_t kLength = size_t{1} << 32;
  constexpr std::string_view kBefore = "\x0A\x80\x80\x80\x80\x10", kAfter = "\x10\x07";
  const size_t size = kBefore.size() + kLength + kAfter.size();
  // Only the first and the last page are ever touched.
  void* const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  char* const bytes = static_cast<char*>(pages);
  std::ranges::copy(kBefore, bytes);
  std::ranges::copy(kAfter, bytes + size - kAfter.size());

  FieldReader f({.bytes = std::string_view(bytes, size)});
  EXPECT_TRUE(f.next());
  EXPECT_EQ(f.text().size(), kLength);
  EXPECT_TRUE(f.next());
  EXPECT_EQ(f.integer(), 7);
  munmap(pages, size);
}

}  // namespace
}  // namespace pippin::test
