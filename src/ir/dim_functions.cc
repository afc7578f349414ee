// What is not polynomial in a Dim: division, min, max and broadcasting, and proofs about them.
#include <algorithm>
#include <numeric>
#include <optional>

#include "base/require.h"
#include "ir/dim_algebra.h"

namespace pippin {
namespace {

Dim negated(const Dim& dim) { return dim * -1; }

int64_t checked_gcd(int64_t a, int64_t b) {
  require(a >= -Dim::kUnbounded && b >= -Dim::kUnbounded, "a size overflows 64 bits");
  return std::gcd(a, b);
}

// The greatest common divisor of `divisor` and the coefficients, without the constant.
int64_t common_factor(const Dim& dim, int64_t divisor) {
  for (const DimTerm& term : DimAlgebra::terms(dim))
    divisor = checked_gcd(divisor, term.coefficient);
  return divisor;
}

bool is_static_division(const DimAtom* atom) {
  return atom && atom->kind == DimKind::kFloorDiv && atom->right.is_static();
}

bool is_unexpanded(const DimAtom& atom) {
  return atom.kind == DimKind::kAdd || atom.kind == DimKind::kMul;
}

Dim division_atom(const Dim& a, const Dim& b, Interval bounds) {
  if (bounds.low == bounds.high) return bounds.low;
  const auto operand = [](const Dim& dim) {
    const bool bare = dim.is_static() ? dim.value() >= 0 : DimAlgebra::as_atom(dim) != nullptr;
    return bare ? to_string(dim) : format_text("({})", dim);
  };
  return DimAlgebra::atom(
      {DimKind::kFloorDiv, a, b, bounds, "", format_text("floor({}/{})", operand(a), operand(b))});
}

Dim divide_by_positive(const Dim& a, int64_t divisor) {
  // Whole multiples of the divisor leave the floor.
  std::vector<DimTerm> whole;
  std::vector<DimTerm> left_over;
  for (const DimTerm& term : DimAlgebra::terms(a)) {
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      left_over.push_back(term);
    }
  }
  const int64_t constant = DimAlgebra::constant(a);
  const Dim quotient = DimAlgebra::sum(whole, floor_div(constant, divisor));
  if (left_over.empty()) return quotient;
  const int64_t remainder = constant % divisor + (constant % divisor < 0 ? divisor : 0);
  const Dim rest = DimAlgebra::sum(left_over, remainder);

  if (const int64_t factor = common_factor(rest, divisor); factor > 1) {
    return quotient + divide_by_positive(divide_by_positive(rest, factor), divisor / factor);
  }
  // floor((floor(x / k) + y) / d) is floor((x + k y) / (k d)), so stacked strides stay one atom.
  for (const DimTerm& term : left_over) {
    const DimAtom* inner = term.lone_atom();
    if (term.coefficient != 1 || !is_static_division(inner)) continue;
    const Dim others = rest - DimAlgebra::sum({term});
    return quotient + floor_div(inner->left + inner->right * others, inner->right * divisor);
  }
  const auto divided = [&](int64_t bound) {
    return bound >= Dim::kUnbounded || bound <= -Dim::kUnbounded ? bound
                                                                 : floor_div(bound, divisor);
  };
  return quotient +
         division_atom(rest, divisor, {divided(rest.lower_bound()), divided(rest.upper_bound())});
}

// Polynomial long division, if it leaves nothing.
std::optional<Dim> divide_exactly(Dim a, const Dim& b) {
  constexpr int kMaxSteps = 256;
  const DimTerm& lead = DimAlgebra::terms(b).front();
  Dim quotient = 0;
  for (int step = 0; step < kMaxSteps && !a.is_static(); ++step) {
    DimTerm term = DimAlgebra::terms(a).front();
    for (const auto& factor : lead.factors) {
      const auto match = std::find_if(term.factors.begin(), term.factors.end(),
                                      [&](const auto& own) { return own->text == factor->text; });
      if (match == term.factors.end()) return std::nullopt;
      term.factors.erase(match);
    }
    if (floor_mod(term.coefficient, lead.coefficient) != 0) return std::nullopt;
    term.coefficient /= lead.coefficient;
    const Dim part = DimAlgebra::sum({term});
    quotient = quotient + part;
    a = a - part * b;
  }
  return a == 0 ? std::optional(quotient) : std::nullopt;
}

// Intervals alone cannot show that n - min(n, 1) or n - floor(n / 2) is not negative. This replaces
// one atom at a time by what bounds it.
bool provably_not_negative(const Dim& dim, int& budget) {
  if (dim.lower_bound() >= 0) return true;
  if (dim.upper_bound() < 0) return false;
  for (const DimTerm& term : DimAlgebra::terms(dim)) {
    const DimAtom* atom = term.lone_atom();
    if (!atom || atom->kind == DimKind::kSymbol || is_unexpanded(*atom)) continue;
    if (--budget < 0) return false;
    const Dim rest = dim - DimAlgebra::sum({term});
    const bool adds = term.coefficient > 0;
    if (atom->kind == DimKind::kFloorDiv) {
      if (!is_static_division(atom)) continue;
      const Dim slack = atom->right - 1;
      const Dim scaled = adds ? atom->left - slack : atom->left;
      return provably_not_negative(atom->right * rest + scaled * term.coefficient + slack, budget);
    }
    const auto holds_for = [&](const Dim& operand) {
      return provably_not_negative(rest + operand * term.coefficient, budget);
    };
    const bool either_is_enough = atom->kind == (adds ? DimKind::kMax : DimKind::kMin);
    return either_is_enough ? holds_for(atom->left) || holds_for(atom->right)
                            : holds_for(atom->left) && holds_for(atom->right);
  }
  return false;
}

Dim symmetric_atom(DimKind kind, std::string_view name, Dim a, Dim b, Interval bounds) {
  std::string left = to_string(a);
  std::string right = to_string(b);
  if (right < left) {
    std::swap(a, b);
    std::swap(left, right);
  }
  return DimAlgebra::atom({kind, a, b, bounds, "", format_text("{}({},{})", name, left, right)});
}

bool already_broadcast_with(const Dim& a, const Dim& b) {
  if (a == b) return true;
  const DimAtom* atom = DimAlgebra::as_atom(a);
  return atom && atom->kind == DimKind::kBroadcast && !atom->is_abbreviated &&
         (already_broadcast_with(atom->left, b) || already_broadcast_with(atom->right, b));
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is_static()) {
    require(b != 0, "size {} is divided by zero", a);
    return b.value() > 0 ? divide_by_positive(a, b.value()) : floor_div(negated(a), negated(b));
  }
  const int64_t factor = common_factor(b, DimAlgebra::constant(b));
  if (const auto quotient = divide_exactly(a, divide_by_positive(b, factor))) {
    return floor_div(*quotient, factor);
  }
  const bool natural = a.lower_bound() >= 0 && b.lower_bound() >= 0;
  return division_atom(
      a, b, natural ? Interval{0, a.upper_bound()} : Interval{-Dim::kUnbounded, Dim::kUnbounded});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  return b.lower_bound() >= 0 ? floor_div(a + b - 1, b) : negated(floor_div(negated(a), b));
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return symmetric_atom(
      DimKind::kMin, "min", a, b,
      {std::min(a.lower_bound(), b.lower_bound()), std::min(a.upper_bound(), b.upper_bound())});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(b, a)) return a;
  if (provably_at_most(a, b)) return b;
  return symmetric_atom(
      DimKind::kMax, "max", a, b,
      {std::max(a.lower_bound(), b.lower_bound()), std::max(a.upper_bound(), b.upper_bound())});
}

Dim broadcast_dim(const Dim& a, const Dim& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_static() || b.is_static()) return a.is_static() ? a : b;
  if (!may_equal(a, 1) || already_broadcast_with(a, b)) return a;
  if (!may_equal(b, 1) || already_broadcast_with(b, a)) return b;
  return symmetric_atom(
      DimKind::kBroadcast, "broadcast", a, b,
      {std::min(a.lower_bound(), b.lower_bound()), std::max(a.upper_bound(), b.upper_bound())});
}

Dim combine(DimKind kind, const Dim& left, const Dim& right) {
  switch (kind) {
    case DimKind::kAdd: return left + right;
    case DimKind::kMul: return left * right;
    case DimKind::kFloorDiv: return floor_div(left, right);
    case DimKind::kMin: return min(left, right);
    case DimKind::kMax: return max(left, right);
    case DimKind::kBroadcast: return broadcast_dim(left, right);
    default: PIPPIN_UNREACHABLE();
  }
}

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a.upper_bound() <= b.lower_bound()) return true;
  if (a.lower_bound() > b.upper_bound()) return false;
  int budget = 16;
  try {
    return provably_not_negative(b - a, budget);
  } catch (const Error&) {
    return false;  // The proof overflowed, so there is none.
  }
}

bool provably_less(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() < b.value();
  return DimAlgebra::constant(a) < Dim::kUnbounded && provably_at_most(a + 1, b);
}

bool may_equal(const Dim& a, const Dim& b) {
  return a == b || (!provably_less(a, b) && !provably_less(b, a));
}

}  // namespace pippin
