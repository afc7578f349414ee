#include "runtime/cpu/workspace.h"

#include "runtime/cpu/memory.h"

namespace pippin::cpu {

std::byte* Arena::reserve(int64_t bytes) {
  if (bytes > bytes_) {
    block_.reset();
    bytes_ = -1;
    block_ = allocate_block(bytes);
    bytes_ = bytes;
  }
  return block_.get();
}

}  // namespace pippin::cpu
