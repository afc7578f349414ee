// Dim as a polynomial: sums, products, bounds and text.
#include <algorithm>

#include "base/require.h"
#include "ir/dim_algebra.h"
#include "ir/names.h"

namespace pippin {

struct Dim::Terms {
  std::vector<DimTerm> list;
  Interval bounds;  // Without the constant.
};

namespace {

constexpr int64_t kInfinity = Dim::kUnbounded;

// Real models stay far below these; they keep a hostile one from growing expressions exponentially.
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxFactors = 64;
constexpr size_t kMaxText = 1 << 14;

void require_simple(bool simple) { require(simple, "a size expression is too complex to track"); }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), "size {} + {} overflows 64 bits", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  require(!__builtin_mul_overflow(a, b, &product), "size {} * {} overflows 64 bits", a, b);
  return product;
}

// `infinity` is the side that the bound is on, and so the safe answer.
int64_t add_bounds(int64_t a, int64_t b, int64_t infinity) {
  int64_t sum = 0;
  return a == infinity || b == infinity || __builtin_add_overflow(a, b, &sum) ? infinity : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return std::max(product, -kInfinity);
  return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
}

Interval bounds_of(const DimTerm& term) {
  Interval result{term.coefficient, term.coefficient};
  for (const auto& factor : term.factors) {
    const auto [low, high] = factor->bounds;
    const auto [least, most] =
        std::minmax({multiply_bounds(result.low, low), multiply_bounds(result.low, high),
                     multiply_bounds(result.high, low), multiply_bounds(result.high, high)});
    result = {least, most};
  }
  return result;
}

// Graded lexicographic order, which exact division relies on.
int compare_factors(const DimTerm& a, const DimTerm& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size() ? -1 : 1;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (a.factors[i] == b.factors[i]) continue;
    if (const int order = a.factors[i]->text.compare(b.factors[i]->text)) return order;
  }
  return 0;
}

std::vector<DimTerm> terms_with_constant(const Dim& dim) {
  const auto terms = DimAlgebra::terms(dim);
  std::vector<DimTerm> all(terms.begin(), terms.end());
  all.push_back({DimAlgebra::constant(dim), {}});
  return all;
}

}  // namespace

std::span<const DimTerm> DimAlgebra::terms(const Dim& dim) {
  return dim.terms_ ? std::span<const DimTerm>(dim.terms_->list) : std::span<const DimTerm>();
}

Dim DimAlgebra::sum(std::vector<DimTerm> terms, int64_t constant) {
  std::sort(terms.begin(), terms.end(),
            [](const DimTerm& a, const DimTerm& b) { return compare_factors(a, b) < 0; });
  Dim::Terms merged;
  for (DimTerm& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.list.empty() && compare_factors(merged.list.back(), term) == 0) {
      merged.list.back().coefficient =
          checked_add(merged.list.back().coefficient, term.coefficient);
    } else {
      merged.list.push_back(std::move(term));
    }
  }
  std::erase_if(merged.list, [](const DimTerm& term) { return term.coefficient == 0; });
  require_simple(merged.list.size() <= kMaxTerms);
  for (const DimTerm& term : merged.list) {
    const Interval bounds = bounds_of(term);
    merged.bounds = {add_bounds(merged.bounds.low, bounds.low, -kInfinity),
                     add_bounds(merged.bounds.high, bounds.high, kInfinity)};
  }
  Dim result = constant;
  if (!merged.list.empty()) result.terms_ = std::make_shared<Dim::Terms>(std::move(merged));
  return result;
}

Dim DimAlgebra::atom(DimAtom atom) {
  require_simple(atom.text.size() <= kMaxText);
  return sum({{1, {std::make_shared<DimAtom>(std::move(atom))}}});
}

const DimAtom* DimAlgebra::as_atom(const Dim& dim) {
  const auto list = terms(dim);
  const bool bare = dim.constant_ == 0 && list.size() == 1 && list[0].coefficient == 1;
  return bare ? list[0].lone_atom() : nullptr;
}

Dim Dim::symbol(std::string name, int64_t min, int64_t max) {
  require(min <= max, "size {} has the empty range {}..{}", quote(name), min, max);
  std::string text = spell_name(name);
  const Interval bounds{std::max(min, -kInfinity), max};
  return DimAlgebra::atom({DimKind::kSymbol, 0, 0, bounds, std::move(name), std::move(text)});
}

int64_t Dim::value() const {
  PIPPIN_CHECK(is_static());
  return constant_;
}

bool Dim::is_symbol() const {
  const DimAtom* atom = DimAlgebra::as_atom(*this);
  return atom && atom->kind == DimKind::kSymbol;
}

const std::string& Dim::name() const {
  PIPPIN_CHECK(is_symbol());
  return DimAlgebra::as_atom(*this)->name;
}

int64_t Dim::lower_bound() const {
  return terms_ ? add_bounds(terms_->bounds.low, constant_, -kInfinity) : constant_;
}

int64_t Dim::upper_bound() const {
  return terms_ ? add_bounds(terms_->bounds.high, constant_, kInfinity) : constant_;
}

Dim Dim::substitute(const Bindings& bindings) const {
  if (is_static() || bindings.empty()) return *this;
  Dim result = constant_;
  for (const DimTerm& term : terms_->list) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) {
      if (atom->kind != DimKind::kSymbol) {
        product = product * combine(atom->kind, atom->left.substitute(bindings),
                                    atom->right.substitute(bindings));
      } else if (const auto bound = bindings.find(atom->name); bound != bindings.end()) {
        product = product * bound->second;
      } else {
        product = product * DimAlgebra::sum({{1, {atom}}});
      }
    }
    result = result + product;
  }
  return result;
}

void Dim::collect_symbols(std::vector<Dim>& symbols) const {
  for (const DimTerm& term : DimAlgebra::terms(*this)) {
    for (const auto& atom : term.factors) {
      if (atom->kind != DimKind::kSymbol) {
        atom->left.collect_symbols(symbols);
        atom->right.collect_symbols(symbols);
      } else if (std::none_of(symbols.begin(), symbols.end(),
                              [&](const Dim& known) { return known.name() == atom->name; })) {
        symbols.push_back(DimAlgebra::sum({{1, {atom}}}));
      }
    }
  }
}

DimParts Dim::parts() const {
  if (is_static()) return {DimKind::kConstant, 0, 0};
  if (const DimAtom* atom = DimAlgebra::as_atom(*this))
    return {atom->kind, atom->left, atom->right};
  if (constant_ != 0) return {DimKind::kAdd, DimAlgebra::sum(terms_->list), constant_};
  DimTerm last = terms_->list.back();
  if (terms_->list.size() > 1) {
    return {DimKind::kAdd, DimAlgebra::sum({terms_->list.begin(), terms_->list.end() - 1}),
            DimAlgebra::sum({last})};
  }
  if (last.coefficient != 1) {
    return {DimKind::kMul, DimAlgebra::sum({{1, last.factors}}), last.coefficient};
  }
  const Dim right = DimAlgebra::sum({{1, {last.factors.back()}}});
  last.factors.pop_back();
  return {DimKind::kMul, DimAlgebra::sum({last}), right};
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return false;
  if (a.terms_ == b.terms_) return true;
  const auto left = DimAlgebra::terms(a);
  const auto right = DimAlgebra::terms(b);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](const DimTerm& x, const DimTerm& y) {
                      return x.coefficient == y.coefficient && compare_factors(x, y) == 0;
                    });
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = checked_add(a.constant_, b.constant_);
  if (a.is_static() || b.is_static()) {
    Dim result = a.is_static() ? b : a;
    result.constant_ = constant;
    return result;
  }
  std::vector<DimTerm> terms = a.terms_->list;
  terms.insert(terms.end(), b.terms_->list.begin(), b.terms_->list.end());
  return DimAlgebra::sum(std::move(terms), constant);
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_mul(a.constant_, b.constant_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<DimTerm> products;
  const std::vector<DimTerm> right_terms = terms_with_constant(b);
  for (const DimTerm& left : terms_with_constant(a)) {
    for (const DimTerm& right : right_terms) {
      DimTerm product{checked_mul(left.coefficient, right.coefficient), {}};
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(),
                 right.factors.end(), std::back_inserter(product.factors),
                 [](const auto& x, const auto& y) { return x->text < y->text; });
      require_simple(product.factors.size() <= kMaxFactors);
      products.push_back(std::move(product));
    }
  }
  return DimAlgebra::sum(std::move(products));
}

std::string to_string(const Dim& dim) {
  if (dim.is_static()) return std::to_string(dim.constant_);
  std::string text;
  for (const DimTerm& term : dim.terms_->list) {
    if (term.coefficient > 0 && !text.empty()) text += '+';
    if (term.coefficient == -1) text += '-';
    if (term.coefficient != 1 && term.coefficient != -1)
      text += fmt::format("{}*", term.coefficient);
    for (const auto& atom : term.factors) text += atom->text + '*';
    text.pop_back();
  }
  return dim.constant_ == 0 ? text : fmt::format("{}{:+}", text, dim.constant_);
}

}  // namespace pippin
