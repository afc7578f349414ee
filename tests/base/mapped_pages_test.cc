#include "base/mapped_pages.h"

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
