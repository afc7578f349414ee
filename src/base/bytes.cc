#include "base/bytes.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>

#include "base/input_guard.h"
#include "base/mapped_pages.h"
#include "base/packed_bits.h"
#include "base/require.h"

namespace pippin {

static_assert(std::endian::native == std::endian::little, "files are read in place");

Bytes::Bytes(std::string contents) {
  auto owned = std::make_shared<const std::string>(std::move(contents));
  view_ = *owned;
  owner_ = std::move(owned);
}

Bytes::Bytes(std::string_view view, std::shared_ptr<const void> owner)
    : view_(view), owner_(std::move(owner)) {}

Bytes Bytes::map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot open it: {}", std::strerror(errno));
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* open_file) { close(*open_file); });
  InputGuard::note(path);
  struct stat status = {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  require(regular, "it is {}, not a file",
          S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  const size_t size = status.st_size;
  if (size == 0) return {};
  const std::shared_ptr<const void> pages = map_pages(descriptor, size, path);
  return {{static_cast<const char*>(pages.get()), size}, pages};
}

Bytes Bytes::slice(uint64_t offset, uint64_t length) const {
  require(offset <= size() && length <= size() - offset,
          "{} bytes are needed at offset {}, but the data ends at {}\n"
          "  help: the file is truncated or corrupt; copy or download it again",
          length, offset, size());
  return {view_.substr(offset, length), owner_};
}

Bytes Bytes::slice(std::string_view part) const {
  return part.empty() ? Bytes() : slice(part.data() - data(), part.size());
}

Tensor Bytes::as_tensor(DType dtype, Ints shape) const {
  const uint64_t needed = element_count(shape) * size_of(dtype);
  require(needed == size(), "{}{} needs {} bytes, but there are {}", dtype, shape, needed, size());
  if (dtype == DType::kBool) {  // In a file any byte but zero is true; in C++ only 1 may be.
    return Tensor::view(DType::kU8, std::move(shape), data(), owner_).cast(DType::kBool);
  }
  return Tensor::view(dtype, std::move(shape), data(), owner_);
}

Tensor Bytes::as_packed_tensor(DType dtype, Ints shape, int bits) const {
  require((dtype == DType::kI8 || dtype == DType::kU8) && 1 <= bits && bits <= 8,
          "{} elements cannot be packed in {} bits", dtype, bits);
  const int64_t needed = packed_bytes(element_count(shape), bits);
  require(size() == needed, "{}{} in {} bits needs {} bytes, but there are {}", dtype, shape, bits,
          needed, size());
  return Tensor::packed_view(dtype, std::move(shape), bits, data(), owner_);
}

}  // namespace pippin
