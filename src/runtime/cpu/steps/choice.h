// How a matrix product is to be run. Each choice is a pure function of the sizes, the weight's
// format and the processor that the kernels describe. Steps only carry it out.
#pragma once

#include <string>

#include "runtime/cpu/steps/panels.h"

namespace pippin::cpu {

struct ProductShape {
  int64_t batches = 1;
  int64_t rows = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t row_stride = 0;  // The usual distance between rows of the left operand.
  int64_t segments = 1;    // In each of them.
};

// The right operand, as it comes or as it is held.
struct WeightFormat {
  enum class Kind : uint8_t {
    kVariable,  // Floats that a step makes.
    kFloats,
    kBalanced,  // For the paired kernels. Only held.
    kHalves,
    kAffine,
    kPalette,
  };

  Kind kind = Kind::kVariable;
  int bits = 32;

  // For codes:
  int64_t group = 0;        // The run along the depth that shares its parameters.
  bool zeros_vary = false;  // From group to group.
  bool rounds_to_halves = false;
  int64_t palettes = 0;
  int64_t entries = 0;

  bool is_narrow() const { return bits < 32; }
};

struct GemmChoice {
  WeightFormat held;
  Panels panels;
  int tile_rows = 0;
  int64_t block_depth = 0;
  bool copies_rows = false;  // Each block of the rows, to a pitch that suits the cache.
};

// How one product is cut into tasks.
struct Grid {
  static constexpr int64_t kMaxRows = 192;  // In a task.

  int64_t down = 1;
  int64_t across = 1;
  bool rows_first = true;  // Whether neighbouring tasks, and so each thread, share rows or columns.
};

// Scores are made a block of queries and keys at a time.
struct AttentionChoice {
  static constexpr int64_t kMaxQueries = 96;
  static constexpr int64_t kKeyBlock = 256;

  int64_t query_blocks = 1;  // In each head.
};

// Whether a product with a constant weight takes the paired kernels.
bool is_worth_pairing(const Kernels& kernels, const ProductShape& shape);

// Whether a weight of `elements` is worth holding as it comes, when `rows` rows use it.
bool stays_narrow(const Kernels& kernels, const WeightFormat& format, int64_t rows,
                  int64_t elements);

GemmChoice choose_gemm(const Kernels& kernels, const ProductShape& shape,
                       const WeightFormat& format = {});
Grid choose_grid(const Kernels& kernels, int threads, const ProductShape& shape,
                 const Panels& panels);
AttentionChoice choose_attention(int threads, int64_t heads, int64_t queries);

std::string to_string(const AttentionChoice& choice);
std::string to_string(const GemmChoice& choice);
std::string to_string(const Grid& grid);

}  // namespace pippin::cpu
