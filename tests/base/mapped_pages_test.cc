#include "base/mapped_pages.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/bytes.h"
#include "base/output_file.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

constexpr int64_t kCount = 1 << 22;

// Of a mapped file, at an offset that is in the middle of a page.
Tensor mapped_copy(const Tensor& tensor, const std::string& path) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  write_file(path, "head" + std::string(bytes));
  return Bytes::map_file(path).slice(4, bytes.size()).as_tensor(tensor.dtype(), tensor.shape());
}

TEST(MappedPages, ReleasingChangesNoElement) {
  const ScratchFolder folder;
  const Tensor owned = Tensor::full(DType::kF32, {kCount}, 1.5);
  const Tensor mapped = mapped_copy(owned, folder / "weights");
  for (const Tensor& tensor : {owned, mapped}) {
    release_mapped_pages(tensor);
    EXPECT_TRUE(identical(tensor, Tensor::full(DType::kF32, {kCount}, 1.5)));
  }
}

TEST(MappedPages, APrivateCopyOutlastsItsFileAndItsReleasedPages) {
  const ScratchFolder folder;
  for (const int64_t count : {kCount / 64, kCount}) {
    const Tensor owned = Tensor::full(DType::kF32, {count}, 1.5);
    const PrivateCopies copies;
    const Tensor mapped = mapped_copy(owned, folder / "weights");
    EXPECT_EQ(Bytes::map_file(folder / "weights").data() + 4,
              reinterpret_cast<const char*>(mapped.bytes()));
    std::filesystem::resize_file(folder / "weights", 0);
    release_mapped_pages(mapped);
    EXPECT_TRUE(identical(mapped, owned));
  }
}

TEST(MappedPagesDeathTest, ACommandSaysThatItsInputWasCutShort) {
  const ScratchFolder folder;
  const Tensor mapped = mapped_copy(Tensor::full(DType::kF32, {kCount}, 1), folder / "weights");
  std::filesystem::resize_file(folder / "weights", 0);
  const auto command = [&] {
    watch_mapped_files(2);
    return mapped.at(kCount - 1);
  };
  EXPECT_EXIT(command(), ::testing::ExitedWithCode(2), "an input file changed");
}

TEST(MappedPagesDeathTest, ACommandWritesNothingFromAnInputThatChanged) {
  const ScratchFolder folder;
  write_file(folder / "input", "old");
  const auto command = [&] {
    watch_mapped_files(2);
    Bytes input = Bytes::map_file(folder / "input");
    std::ofstream(folder / "input") << "newer";
    const auto is_refused = [&] {
      return refuses([&] { write_file(folder / "output", "result"); },
                     "input' changed while it was in use");
    };
    const bool while_mapped = is_refused();
    input = {};
    std::_Exit(while_mapped && is_refused() ? 0 : 1);
  };
  EXPECT_EXIT(command(), ::testing::ExitedWithCode(0), "");
  EXPECT_FALSE(std::filesystem::exists(folder / "output"));
}

#if defined(__linux__)
int64_t resident_file_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssFile:") continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024;
}

TEST(MappedPages, ReleasedPagesNoLongerCount) {
  const ScratchFolder folder;
  const Tensor owned = Tensor::full(DType::kF32, {kCount}, 1.5);
  const Tensor mapped = mapped_copy(owned, folder / "weights");
  const int64_t unread = resident_file_bytes();
  ASSERT_TRUE(identical(mapped, owned));
  const int64_t read = resident_file_bytes();
  if (read - unread < mapped.byte_size() / 2) GTEST_SKIP() << "this system does not count them";
  release_mapped_pages(mapped);
  EXPECT_GT(read - resident_file_bytes(), mapped.byte_size() / 2);
}
#endif

}  // namespace
}  // namespace pippin::test
