// The fuzzer's own `operator new` keeps executions short. A sound model may ask for any amount of
// memory or of looping, so here it runs out of memory early, which Pippin reports as an error.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pippin::fuzz {

// While one of these lives, an allocation of more than `bytes` fails.
class SizeLimit {
 public:
  explicit SizeLimit(size_t bytes);
  ~SizeLimit();

 private:
  size_t outer_bytes_;
};

// While one of these lives, the `count`th allocation fails. Every turn of a loop allocates.
class CountLimit {
 public:
  explicit CountLimit(int64_t count);
  ~CountLimit();
};

}  // namespace pippin::fuzz
