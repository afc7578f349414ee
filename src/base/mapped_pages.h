// Files that are mapped into memory, and giving back the pages that have been read.
#pragma once

#include <memory>

#include "base/tensor.h"

namespace pippin {

// Maps the whole of an open file, read-only. Null, with errno set, if that fails.
std::shared_ptr<const void> map_pages(int descriptor, size_t size);

// If a large tensor lies in a mapped file, its pages stop counting as this process's memory until
// they are read again. For a weight that has just been copied. Its elements stay as they are.
void release_mapped_pages(const Tensor& tensor);

}  // namespace pippin
