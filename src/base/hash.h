#pragma once

#include <cstdint>
#include <string_view>

namespace pippin {

// XXH3: the same on every machine and in every release.
uint64_t hash_bytes(std::string_view bytes, uint64_t seed = 0);

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  return (seed ^ value) * 0x9E3779B97F4A7C15u + (seed >> 29);
}

}  // namespace pippin
