// The normal form behind Dim, shared by dim.cc and dim_functions.cc: a constant plus a sorted sum
// of terms, each a coefficient times a sorted product of atoms.
#pragma once

#include <span>

#include "ir/dim.h"

namespace pippin {

struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

// A symbol, a function of two Dims that does not simplify, or a sum or product of two that would
// have too many terms if it were expanded.
struct DimAtom {
  DimKind kind;
  Dim left, right;
  Interval bounds;
  std::string name;  // Of a symbol.
  std::string text;  // Unique to the atom, so it also orders atoms.

  // Sizes that each mention the one before twice have a text that doubles at every step. A long
  // text is therefore replaced by its hash, and whatever walks a Dim visits such an atom once.
  bool is_abbreviated = false;
  int depth = 0;  // Of the atoms inside it.
};

struct DimTerm {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const DimAtom>> factors;

  const DimAtom* lone_atom() const { return factors.size() == 1 ? factors[0].get() : nullptr; }
};

class DimAlgebra {
 public:
  // Highest degree first.
  static std::span<const DimTerm> terms(const Dim& dim);
  static int64_t constant(const Dim& dim) { return dim.constant_; }

  static Dim sum(std::vector<DimTerm> terms, int64_t constant = 0);
  static Dim atom(DimAtom atom);

  // The atom, if the dim is exactly that.
  static const DimAtom* as_atom(const Dim& dim);
};

}  // namespace pippin
