// Dim as a polynomial: sums, products, bounds and text.
#include <algorithm>
#include <set>

#include "base/hash.h"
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

// Beyond these, an expression is left unexpanded or unspelt. It keeps its value and its bounds, but
// less can be proved about it.
constexpr size_t kMaxTerms = 256;
constexpr size_t kMaxFactors = 64;
constexpr size_t kMaxText = 1024;

constexpr int kMaxDepth = 1024;  // It bounds the recursion of everything that walks a Dim.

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

Interval multiply(Interval a, Interval b) {
  const auto [least, most] =
      std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                   multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {least, most};
}

Interval bounds_of(const DimTerm& term) {
  Interval result{term.coefficient, term.coefficient};
  for (const auto& factor : term.factors) result = multiply(result, factor->bounds);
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

int depth_of(const Dim& dim) {
  int depth = 0;
  for (const DimTerm& term : DimAlgebra::terms(dim)) {
    for (const auto& atom : term.factors) depth = std::max(depth, atom->depth + 1);
  }
  return depth;
}

Dim unexpanded(DimKind kind, const Dim& a, const Dim& b, Interval bounds) {
  const std::string text = format_text("(({}){}({}))", a, kind == DimKind::kAdd ? '+' : '*', b);
  return DimAlgebra::atom({kind, a, b, bounds, "", text});
}

Dim unexpanded_product(const Dim& a, const Dim& b) {
  return unexpanded(
      DimKind::kMul, a, b,
      multiply({a.lower_bound(), a.upper_bound()}, {b.lower_bound(), b.upper_bound()}));
}

class Substitution {
 public:
  explicit Substitution(const Bindings& bindings) : bindings_(bindings) {}

  Dim of(const Dim& dim) {
    Dim result = DimAlgebra::constant(dim);
    for (const DimTerm& term : DimAlgebra::terms(dim)) {
      Dim product = term.coefficient;
      for (const auto& atom : term.factors) product = product * of(atom);
      result = result + product;
    }
    return result;
  }

 private:
  Dim of(const std::shared_ptr<const DimAtom>& atom) {
    if (atom->kind == DimKind::kSymbol) {
      const auto bound = bindings_.find(atom->name);
      return bound != bindings_.end() ? bound->second : DimAlgebra::sum({{1, {atom}}});
    }
    if (const auto known = done_.find(atom->text); known != done_.end()) return known->second;
    Dim result = combine(atom->kind, of(atom->left), of(atom->right));
    if (atom->is_abbreviated) done_.emplace(atom->text, result);
    return result;
  }

  const Bindings& bindings_;
  std::map<std::string_view, Dim> done_;
};

// A size may mention thousands of symbols, and a list may already hold as many. The first few are
// looked for in the list; after that, an index of it pays for itself.
class SymbolCollector {
 public:
  explicit SymbolCollector(std::vector<Dim>& symbols) : symbols_(symbols) {}

  void visit(const Dim& dim) {
    for (const DimTerm& term : DimAlgebra::terms(dim)) {
      for (const auto& atom : term.factors) {
        if (atom->kind == DimKind::kSymbol) {
          if (is_new(atom->name)) symbols_.push_back(DimAlgebra::sum({{1, {atom}}}));
        } else if (!atom->is_abbreviated || visited_.insert(atom->text).second) {
          visit(atom->left);
          visit(atom->right);
        }
      }
    }
  }

 private:
  bool is_new(const std::string& name) {
    if (searches_left_ > 0) {
      --searches_left_;
      return std::ranges::find(symbols_, name, &Dim::name) == symbols_.end();
    }
    if (names_.empty()) {
      for (const Dim& symbol : symbols_) names_.insert(symbol.name());
    }
    return names_.insert(name).second;
  }

  std::vector<Dim>& symbols_;
  int searches_left_ = 32;
  std::set<std::string_view> names_, visited_;
};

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
  atom.depth = std::max(depth_of(atom.left), depth_of(atom.right));
  require(atom.depth <= kMaxDepth,
          "a size is worked out from others more than {} deep\n"
          "  help: export the model with its sizes fixed",
          kMaxDepth);
  if (atom.text.size() > kMaxText) {
    atom.text =
        format_text("<size {:016x}{:016x}>", hash_bytes(atom.text), hash_bytes(atom.text, 1));
    atom.is_abbreviated = true;
  }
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
  return is_static() || bindings.empty() ? *this : Substitution(bindings).of(*this);
}

void Dim::collect_symbols(std::vector<Dim>& symbols) const {
  if (!is_static()) SymbolCollector(symbols).visit(*this);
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
  Dim sum = DimAlgebra::sum(std::move(terms), constant);
  if (DimAlgebra::terms(sum).size() <= kMaxTerms) return sum;
  return unexpanded(DimKind::kAdd, a, b, {sum.lower_bound(), sum.upper_bound()});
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
      if (product.factors.size() > kMaxFactors) return unexpanded_product(a, b);
      products.push_back(std::move(product));
    }
  }
  const Dim expanded = DimAlgebra::sum(std::move(products));
  return DimAlgebra::terms(expanded).size() <= kMaxTerms ? expanded : unexpanded_product(a, b);
}

std::string to_string(const Dim& dim) {
  if (dim.is_static()) return std::to_string(dim.constant_);
  std::string text;
  for (const DimTerm& term : dim.terms_->list) {
    if (term.coefficient > 0 && !text.empty()) text += '+';
    if (term.coefficient == -1) text += '-';
    if (term.coefficient != 1 && term.coefficient != -1)
      text += format_text("{}*", term.coefficient);
    for (const auto& atom : term.factors) text += atom->text + '*';
    text.pop_back();
  }
  return dim.constant_ == 0 ? text : format_text("{}{:+}", text, dim.constant_);
}

}  // namespace pippin
