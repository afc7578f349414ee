#include "frontends/torch/pt2/guards.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <numbers>

#include "base/require.h"
#include "io/json.h"
#include "ir/ops/core.h"

namespace pippin::torch {
namespace {

using enum BinaryKind;

constexpr int kMaxGuardDepth = 200;

// Python's, from the loosest.
enum Precedence : uint8_t { kEither, kBoth, kNegation, kComparison, kSum, kProduct, kSign, kPower };

struct Infix {
  std::string_view spelling;
  BinaryKind kind;
  Precedence precedence;
};

// A spelling comes before any that it starts with.
constexpr auto kInfixes = std::to_array<Infix>({{"or ", kOr, kEither},
                                                {"and ", kAnd, kBoth},
                                                {"==", kEqual, kComparison},
                                                {"!=", kNotEqual, kComparison},
                                                {"<=", kLessEqual, kComparison},
                                                {">=", kGreaterEqual, kComparison},
                                                {"<", kLess, kComparison},
                                                {">", kGreater, kComparison},
                                                {"+", kAdd, kSum},
                                                {"-", kSub, kSum},
                                                {"**", kPow, kPower},
                                                {"*", kMul, kProduct},
                                                {"//", kFloorDiv, kProduct},
                                                {"/", kDiv, kProduct},
                                                {"%", kMod, kProduct}});

struct MathFunction {
  std::string_view name;
  UnaryKind kind;
};

constexpr auto kToIntegers = std::to_array<MathFunction>({{"math.floor", UnaryKind::kFloor},
                                                          {"math.ceil", UnaryKind::kCeil},
                                                          {"math.trunc", UnaryKind::kTrunc},
                                                          {"torch.sym_int", UnaryKind::kTrunc},
                                                          {"round", UnaryKind::kRound}});

constexpr auto kOnFloats = std::to_array<MathFunction>({{"torch._sym_sqrt", UnaryKind::kSqrt},
                                                        {"math.sqrt", UnaryKind::kSqrt},
                                                        {"math.sin", UnaryKind::kSin},
                                                        {"math.cos", UnaryKind::kCos},
                                                        {"math.tan", UnaryKind::kTan},
                                                        {"math.asin", UnaryKind::kAsin},
                                                        {"math.acos", UnaryKind::kAcos},
                                                        {"math.atan", UnaryKind::kAtan},
                                                        {"math.sinh", UnaryKind::kSinh},
                                                        {"math.cosh", UnaryKind::kCosh},
                                                        {"math.tanh", UnaryKind::kTanh}});

// Where an example lay in memory decides no value, and Pippin's inputs are always dense.
bool concerns_memory(std::string_view guard) {
  constexpr auto kSigns = std::to_array<std::string_view>(
      {".stride()[", ".storage_offset()", "._base.", "IsNonOverlappingAndDenseIndicator("});
  return std::ranges::any_of(kSigns, [&](auto sign) { return guard.find(sign) != guard.npos; });
}

bool is_digit(char c) { return '0' <= c && c <= '9'; }

// Bytes beyond ASCII belong to names, as they may in Python.
bool is_in_name(char c) {
  return is_digit(c) || c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z') ||
         static_cast<unsigned char>(c) > 127;
}

size_t count_leaves(const Structure& node) {
  size_t count = node.kind == Structure::Kind::kTensor || node.kind == Structure::Kind::kNone;
  for (const Structure& child : node.children) count += count_leaves(child);
  return count;
}

// A part of the inputs' nesting, and the position of its first leaf.
struct Place {
  const Structure* node;
  size_t first_leaf = 0;

  std::optional<Place> child(std::string_view key) const {
    size_t leaf = first_leaf;
    for (size_t i = 0; i < node->children.size(); ++i) {
      const Structure& item = node->children[i];
      const bool is_numbered = node->kind != Structure::Kind::kDict && key == std::to_string(i);
      if (item.key == key || is_numbered) return Place{&item, leaf};
      leaf += count_leaves(item);
    }
    return std::nullopt;
  }
};

// Every value is a scalar: a bool, an i64 or an f64. The builder folds what it can into sizes.
class GuardReader {
 public:
  GuardReader(Builder& b, std::string_view text, const GuardedInputs& inputs)
      : b_(b), rest_(text), unquoted_(text.data()), inputs_(inputs) {}

  Value condition() {
    const Value result = choice(0);
    expect(rest_.empty());
    wording_.append(unquoted_, rest_.data());
    return b_.cast(result, DType::kBool);
  }

  // The text, with each input under the name that Pippin gives it.
  const std::string& wording() const { return wording_; }

 private:
  void expect(bool is_understood) const {
    constexpr size_t kShown = 24;
    require(is_understood, "Pippin cannot read it at {}",
            rest_.empty() ? "its end" : quote(rest_.substr(0, kShown)));
  }

  void skip_spaces() {
    take_while([](char c) { return c == ' ' || c == '\n'; });
  }

  bool skip(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view take_while(bool (*belongs)(char)) {
    const std::string_view taken(rest_.begin(), std::ranges::find_if_not(rest_, belongs));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Term as(Value x, DType dtype) const { return {b_, b_.cast(x, dtype)}; }

  static DType common_type(Value left, Value right) {
    return is_float(left.dtype()) || is_float(right.dtype()) ? DType::kF64 : DType::kI64;
  }

  Value combine(BinaryKind kind, Value left, Value right) const {
    DType dtype = kind == kDiv ? DType::kF64 : common_type(left, right);
    if (kind == kAnd || kind == kOr) dtype = DType::kBool;
    return as(left, dtype).apply(kind, as(right, dtype));
  }

  // a if condition else b
  Value choice(int depth) {
    const Value first = expression(kEither, depth);
    if (!skip("if ")) return first;
    const Term takes_first = as(expression(kEither, depth), DType::kBool);
    expect(skip("else "));
    const Value second = choice(depth + 1);
    const DType dtype = common_type(first, second);
    return takes_first.select(as(first, dtype), as(second, dtype));
  }

  Value expression(int loosest, int depth) {
    require(depth <= kMaxGuardDepth, "it is nested over {} deep", kMaxGuardDepth);
    Value left = operand(depth + 1);
    for (bool has_compared = false;;) {
      skip_spaces();
      const auto* infix = std::ranges::find_if(
          kInfixes, [&](const Infix& known) { return rest_.starts_with(known.spelling); });
      if (infix == kInfixes.end() || infix->precedence < loosest) return left;
      // PyTorch writes no chain such as a < b < c, which does not group from the left.
      expect(infix->precedence != kComparison || !std::exchange(has_compared, true));
      rest_.remove_prefix(infix->spelling.size());
      const int tighter = infix->kind == kPow ? kSign : infix->precedence + 1;
      left = combine(infix->kind, left, expression(tighter, depth + 1));
    }
  }

  Value operand(int depth) {
    if (skip("not ")) return as(expression(kNegation, depth), DType::kBool).apply(UnaryKind::kNot);
    if (skip("-")) return combine(kMul, b_.dim(-1), expression(kSign, depth));
    if (skip("(")) {
      const Value inner = choice(depth);
      expect(skip(")"));
      return inner;
    }
    if (rest_.starts_with("L[")) return input();
    if (!rest_.empty() && is_digit(rest_.front())) return number();
    const std::string_view name = take_while([](char c) { return is_in_name(c) || c == '.'; });
    if (name == "True" || name == "False") return b_.scalar(name == "True", DType::kBool);
    if (name == "math.inf" || name == "inf") {
      return b_.scalar(std::numeric_limits<double>::infinity(), DType::kF64);
    }
    expect(!name.empty() && skip("("));
    Values arguments = {choice(depth)};
    while (skip(",")) arguments.push_back(choice(depth));
    expect(skip(")"));
    return call(name, arguments);
  }

  // Python prints a number as JSON spells it.
  Value number() {
    const char* const start = rest_.data();
    take_while([](char c) { return is_digit(c) || c == '.'; });
    if (rest_.starts_with("e-") || rest_.starts_with("e+")) {
      rest_.remove_prefix(2);
      take_while(is_digit);
    }
    const std::string_view digits(start, rest_.data());
    const std::optional<Json> parsed = Json::try_parse(digits);
    require(parsed.has_value(), "{} is no number", quote(digits));
    if (std::ranges::all_of(digits, is_digit)) return b_.dim(parsed->integer());
    return b_.scalar(parsed->number(), DType::kF64);
  }

  Value call(std::string_view name, const Values& arguments) const {
    const bool is_max = name == "max" || name == "torch.sym_max";
    if (is_max || name == "min" || name == "torch.sym_min") {
      Value extreme = arguments[0];
      for (const Value x : arguments) extreme = combine(is_max ? kMax : kMin, extreme, x);
      return extreme;
    }
    if (arguments.size() == 1) {
      const Value x = arguments[0];
      const Term real = as(x, DType::kF64);
      if (name == "torch.sym_float" || name == "float") return real;
      if (name == "cast_symbool_to_symint_guardless") return as(x, DType::kI64);
      if (name == "abs") return as(x, common_type(x, x)).apply(UnaryKind::kAbs);
      if (name == "math.log2") return logarithm_of_two(real);
      if (const auto* found = std::ranges::find(kToIntegers, name, &MathFunction::name);
          found != kToIntegers.end()) {
        return as(is_float(x.dtype()) ? real.apply(found->kind) : x, DType::kI64);
      }
      if (const auto* found = std::ranges::find(kOnFloats, name, &MathFunction::name);
          found != kOnFloats.end()) {
        return real.apply(found->kind);
      }
    }
    fail("Pippin does not know the function {} of {}", quote(name),
         count_of(std::ssize(arguments), "argument"));
  }

  // Exact at the powers of two, where a guard would round it up or down.
  static Value logarithm_of_two(Term x) {
    const Term estimate = x.apply(UnaryKind::kLog) / std::numbers::ln2;
    const Term whole = estimate.apply(UnaryKind::kRound);
    return x.number(2).apply(kPow, whole).apply(kEqual, x).select(whole, estimate);
  }

  // ['key'], [0] or .field; nothing at the end of the path.
  std::optional<std::string_view> key() {
    if (rest_.starts_with(".size()")) return std::nullopt;
    if (skip(".")) return take_while(is_in_name);
    if (!skip("[")) return std::nullopt;
    const bool is_text = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::string ending = is_text ? std::string{rest_.front(), ']'} : "]";
    const size_t end = rest_.find(ending, is_text);
    expect(end != rest_.npos);
    const std::string_view found = rest_.substr(is_text, end - is_text);
    rest_.remove_prefix(end + ending.size());
    return found;
  }

  std::optional<size_t> find_leaf(const std::vector<std::string_view>& path) const {
    if (!inputs_.nesting) return std::nullopt;
    const Place root{&*inputs_.nesting};
    std::optional<Place> place = root.child(path[0]);
    size_t next = 1;
    if (!place && path.size() > 1) {
      // A strict export counts the leaves. The file lists *args and **kwargs item by item.
      if (path[0] == "flat_args" && path.size() == 2) return position(path[1]);
      place = root.child(format_text("{}_{}", path[0], path[1]));
      if (!place) place = root.child(path[1]);
      next = 2;
    }
    for (; place && next < path.size(); ++next) place = place->child(path[next]);
    if (!place || !place->node->children.empty() || count_leaves(*place->node) != 1) return {};
    return place->first_leaf;
  }

  static std::optional<size_t> position(std::string_view digits) {
    size_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return error == std::errc() ? std::optional(value) : std::nullopt;
  }

  // L['x'].size()[2], or L['n'] for a number.
  Value input() {
    const char* const start = rest_.data();
    rest_.remove_prefix(1);
    std::vector<std::string_view> path;
    const char* end = start;
    while (const std::optional<std::string_view> step = key()) {
      path.push_back(*step);
      end = rest_.data();
    }
    const size_t leaf = find_leaf(path).value_or(inputs_.values.size());
    require(leaf < inputs_.values.size(), "{} is none of the model's inputs",
            printable(std::string_view(start, end)));
    wording_.append(unquoted_, start).append(inputs_.names[leaf]);
    unquoted_ = end;

    const Operand& value = inputs_.values[leaf];
    if (!skip(".size()")) {
      expect(value.is_number());
      return value.as_value(b_, value.is_real() ? DType::kF64 : value.dtype());
    }
    const Shape& shape = value.as_variable().shape();
    const size_t axis = position(key().value_or("")).value_or(shape.size());
    require(axis < shape.size(), "input {} has no such axis", quote(inputs_.names[leaf]));
    return b_.dim(shape[axis]);
  }

  Builder& b_;
  std::string_view rest_;
  const char* unquoted_;  // Where the text that `wording_` lacks begins.
  std::string wording_;
  const GuardedInputs& inputs_;
};

}  // namespace

void enforce_guard(Builder& b, std::string_view guard, const GuardedInputs& inputs) {
  if (concerns_memory(guard)) return;
  b.set_source(Source{.name = "inputs", .op_type = "guard"});
  GuardReader reader(b, guard, inputs);
  Value holds;
  try {
    holds = reader.condition();
  } catch (const Error& error) {
    constexpr size_t kShown = 200;
    fail(
        "the graph is right only where the guard {} holds, and {}\n"
        "  help: export again with fixed sizes, or without the test on sizes in forward",
        quote(guard.substr(0, kShown)), error.what());
  }
  if (uniform_value(holds) == 1.0) return;
  b.add_results(Assert{format_text("the model was exported only for inputs where {}\n"
                                   "  help: export it again from an example of this size",
                                   printable(reader.wording()))},
                {holds});
}

}  // namespace pippin::torch
