#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace pippin {

class Dim;
struct DimParts;

// What each symbol stands for, by name.
using Bindings = std::map<std::string, Dim, std::less<>>;

// An integer, or an integer expression over bounded symbols, kept in one normal form.
// `==` means provably equal, so `!=` does not mean provably different: see `may_equal`.
class Dim {
 public:
  static constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

  Dim(int64_t value = 0) : constant_(value) {}

  // Symbols with the same name are the same size. `min` may be -kUnbounded.
  static Dim symbol(std::string name, int64_t min = 0, int64_t max = kUnbounded);

  bool is_static() const { return terms_ == nullptr; }
  int64_t value() const;  // Must be static.
  bool is_symbol() const;
  const std::string& name() const;  // Must be a symbol.

  // Bounds that hold for every value of the symbols; +-kUnbounded if there are none.
  int64_t lower_bound() const;
  int64_t upper_bound() const;

  // Replaces the symbols that have a binding, and keeps the rest.
  Dim substitute(const Bindings& bindings) const;

  // Appends the symbols that this mentions and `symbols` lacks.
  void collect_symbols(std::vector<Dim>& symbols) const;

  // The outermost operation, for code that computes or stores the expression.
  DimParts parts() const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

 private:
  friend class DimAlgebra;
  struct Terms;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

enum class DimKind : uint8_t { kConstant, kSymbol, kAdd, kMul, kFloorDiv, kMin, kMax, kBroadcast };

struct DimParts {
  DimKind kind;
  Dim left, right;  // Unused for a constant or a symbol.
};

// The inverse of `parts`, for the kinds with operands.
Dim combine(DimKind kind, const Dim& left, const Dim& right);

Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

// The size that two broadcast axes give: `b` if `a` is 1, otherwise `a`.
Dim broadcast_dim(const Dim& a, const Dim& b);

bool may_equal(const Dim& a, const Dim& b);
bool provably_at_most(const Dim& a, const Dim& b);
bool provably_less(const Dim& a, const Dim& b);

}  // namespace pippin
