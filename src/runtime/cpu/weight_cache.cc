#include "runtime/cpu/weight_cache.h"

#include <algorithm>

#include "base/mapped_pages.h"
#include "runtime/cpu/executor.h"
#include "runtime/cpu/memory.h"

namespace pippin::cpu {

void WeightKey::add(const Ints& numbers) {
  add(static_cast<int64_t>(numbers.size()));
  for (const int64_t number : numbers) add(number);
}

void WeightKey::add(const Tensor& source) {
  add(static_cast<int64_t>(reinterpret_cast<intptr_t>(source.stored_bytes())));
  add(Ints{static_cast<int64_t>(source.stored_dtype()), static_cast<int64_t>(source.dtype()),
           source.packed_bits()});
  add(source.shape());
  sources.push_back(source);
}

Weight WeightCache::get(WeightKey key, const std::function<Tensor()>& make) {
  const std::lock_guard lock(mutex_);
  if (weights_.size() >= next_sweep_) {
    std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * weights_.size() + 256;
  }
  std::weak_ptr<const Tensor>& slot = weights_[key.text];
  if (Weight existing = slot.lock()) return existing;

  const auto held = std::make_shared<std::pair<Tensor, Tensors>>(make(), std::move(key.sources));
  for (const Tensor& source : held->second) {
    if (source.stored_bytes() != held->first.stored_bytes()) release_mapped_pages(source);
  }
  Weight weight(held, &held->first);
  slot = weight;
  return weight;
}

Tensor WeightCache::allocate(int64_t count, DType dtype) {
  const int64_t bytes = round_up(count * size_of(dtype), kCacheLine);
  allocated_ += bytes;
  // A small model would not fill a huge page, and a small weight would pin one.
  if (allocated_ < kHugePage || bytes < kHugePage / 64) return Tensor::empty(dtype, {count});
  if (bytes > chunk_size_ - chunk_used_) {
    // Chunks grow, so that their unused ends are a small share; those pages are never touched.
    chunk_size_ = round_up(std::max(bytes, std::min(allocated_, 32 * kHugePage)), kHugePage);
    chunk_ = allocate_block(chunk_size_);
    chunk_used_ = 0;
  }
  chunk_used_ += bytes;
  return Tensor::view(dtype, {count}, chunk_.get() + chunk_used_ - bytes, chunk_);
}

std::shared_ptr<WeightCache> make_weight_cache() {
  return std::make_shared<WeightCache>(supported_kernels().front());
}

std::shared_ptr<WeightCache> make_weight_cache_for_one_run() {
  return std::make_shared<WeightCache>(supported_kernels().front(), /*is_for_one_run=*/true);
}

}  // namespace pippin::cpu
