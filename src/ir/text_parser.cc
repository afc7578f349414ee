#include <algorithm>
#include <functional>

#include "base/hash.h"
#include "base/require.h"
#include "ir/builder.h"
#include "ir/op_registry.h"
#include "ir/text.h"
#include "ir/text_scanner.h"

namespace pippin {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : scanner_(text) {}

  Graph parse() {
    return with_place([&] { return format_text("line {}", scanner_.line()); },
                      [&] { return graph('\0'); });
  }

 private:
  struct Scope {
    Builder builder;
    std::map<std::string, Value> values;
  };

  // Bounds recursion on nested regions, calls and brackets.
  class Nesting {
   public:
    explicit Nesting(int& depth) : depth_(depth) {
      require(++depth_ <= 64, "the text is nested too deeply");
    }
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  Graph graph(char terminator) {
    Graph result;
    Scope scope{Builder(result), {}};
    while (scanner_.peek() != terminator) statement(scope);
    return result;
  }

  void statement(Scope& scope) {
    const char next = scanner_.peek_word().next;
    const bool is_keyword = next != '=' && next != ',' && next != '(';
    if (is_keyword && scanner_.accept_word("dim")) {
      bounds();
    } else if (is_keyword && scanner_.accept_word("input")) {
      const std::string name = scanner_.name();
      scanner_.expect(":");
      scope.values[name] = scope.builder.input(name, type());
    } else if (is_keyword && scanner_.accept_word("output")) {
      const std::string name = scanner_.name();
      const Value value = scanner_.accept("=") ? operand(scope) : look_up(scope, name);
      scope.values.emplace(name, value);
      scope.builder.output(name, value);
    } else if (next == '(') {
      expression(scope);
    } else {
      std::vector<std::string> names{scanner_.name()};
      while (scanner_.accept(",")) names.push_back(scanner_.name());
      scanner_.expect("=");
      const Values results = expression(scope);
      require(results.size() == names.size(), "there are {} for {}",
              count_of(std::ssize(names), "name"), count_of(std::ssize(results), "result"));
      for (size_t i = 0; i < names.size(); ++i) scope.values[names[i]] = results[i];
    }
  }

  void bounds() {
    const std::string name = scanner_.name();
    scanner_.expect(":");
    const int64_t low = scanner_.at_number() ? scanner_.integer() : -Dim::kUnbounded;
    scanner_.expect("..");
    const int64_t high = scanner_.at_number() ? scanner_.integer() : Dim::kUnbounded;
    symbols_[name] = Dim::symbol(name, low, high);
  }

  static Value look_up(const Scope& scope, const std::string& name) {
    const auto found = scope.values.find(name);
    require(found != scope.values.end(), "{} is not defined", quote(name));
    return found->second;
  }

  Value operand(Scope& scope) {
    const Values results = expression(scope);
    require(results.size() == 1, "one value is needed here, not {}", results.size());
    return results[0];
  }

  Values expression(Scope& scope) {
    const auto [word, next] = scanner_.peek_word();
    if (!word.empty() && next == '[') return {scope.builder.constant(tensor())};
    if (!word.empty() && next == '(') return call(scope);
    return {look_up(scope, scanner_.name())};
  }

  Values call(Scope& scope) {
    const Nesting nesting(depth_);
    const std::string name = scanner_.name();
    const std::optional<Op> op = make_op(name);
    require(op.has_value(), "there is no op {}", quote(name));
    Values inputs;
    list("(", ")", [&] {
      if (scanner_.peek_word().next == '=') {
        attribute(*op);
      } else {
        inputs.push_back(operand(scope));
      }
    });
    scope.builder.set_source(SourceRef());
    if (scanner_.accept("@")) scope.builder.set_source(Source{scanner_.name(), name, ""});
    return scope.builder.add_results(*op, inputs);
  }

  void attribute(const Op& op) {
    const std::string name = scanner_.name();
    scanner_.expect("=");
    for (const Field& field : op.fields()) {
      if (field.name == name) return std::visit([&](auto value) { read(value); }, field.value);
    }
    fail("{} has no attribute {}", op.name(), quote(name));
  }

  void list(std::string_view open, std::string_view close, const std::function<void()>& item) {
    scanner_.expect(open);
    if (scanner_.accept(close)) return;
    do {
      item();
    } while (scanner_.accept(","));
    scanner_.expect(close);
  }

  void read(bool* value) {
    *value = scanner_.accept_word("true");
    if (!*value) scanner_.expect("false");
  }
  void read(int* value) { *value = static_cast<int>(scanner_.integer()); }
  void read(int64_t* value) { *value = scanner_.integer(); }
  void read(float* value) { *value = static_cast<float>(scanner_.real()); }
  void read(std::string* value) { *value = scanner_.name(); }
  void read(Dim* value) { *value = sum(); }
  void read(TensorType* value) { *value = type(); }
  void read(Tensor* value) { *value = tensor(); }
  template <class T>
  void read(std::vector<T>* values) {
    values->clear();
    list("[", "]", [&] { read(&values->emplace_back()); });
  }
  void read(Region* region) {
    scanner_.expect("{");
    *region = std::make_shared<Graph>(graph('}'));
    scanner_.expect("}");
  }
  void read(EnumRef value) {
    const std::string name = scanner_.name();
    const auto found = std::find(value.names.begin(), value.names.end(), name);
    require(found != value.names.end(), "{} is not one of {}", quote(name), join(value.names));
    *value.value = static_cast<uint8_t>(found - value.names.begin());
  }

  TensorType type() {
    TensorType result;
    read(EnumRef{reinterpret_cast<uint8_t*>(&result.dtype), enum_names(result.dtype)});
    read(&result.shape);
    return result;
  }

  // The width that a type such as "i4" or "u6" packs its elements to; 0 for any other word.
  static int packed_width(std::string_view word) {
    const bool packs = word.size() == 2 && (word[0] == 'i' || word[0] == 'u');
    return packs && '1' <= word[1] && word[1] <= '7' ? word[1] - '0' : 0;
  }

  Tensor tensor() {
    const int bits = packed_width(scanner_.peek_word().word);
    if (bits == 0) return elements(type());
    TensorType declared{scanner_.name()[0] == 'i' ? DType::kI8 : DType::kU8};
    read(&declared.shape);
    const Tensor whole = elements(declared), packed = whole.packed(bits);
    require(identical(whole, packed.clone()), "an element does not fit in {} bits", bits);
    return packed;
  }

  Tensor elements(const TensorType& declared) {
    require(declared.shape.is_static(), "a constant cannot be {}", declared);
    const Ints shape = declared.shape.to_ints();
    const int64_t count = element_count(shape);
    std::vector<double> reals;
    Ints integers;
    const bool floats = is_float(declared.dtype);
    list("{", "}", [&] {
      if (scanner_.accept_word("random")) {
        draw(scanner_.integer_bits(), count, reals, integers);
      } else if (floats) {
        reals.push_back(scanner_.real());
      } else {
        integers.push_back(scanner_.integer());
      }
    });
    const Tensor given = floats ? Tensor::of({std::ssize(reals)}, reals)
                                : Tensor::of({std::ssize(integers)}, integers);
    require(given.size() == count || given.size() == 1, "{} needs {}, not {}", declared,
            count_of(count, "element"), given.size());
    const Ints strides = given.size() == count ? dense_strides(shape) : Ints(shape.size(), 0);
    return strided_copy(given.cast(declared.dtype), shape, strides);
  }

  // Floats in [-1, 1) and integers in [0, 4), the same on every machine.
  static void draw(uint64_t seed, int64_t count, std::vector<double>& reals, Ints& integers) {
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t bits = hash_bytes({reinterpret_cast<const char*>(&i), sizeof(i)}, seed);
      reals.push_back(static_cast<double>(bits >> 40) * 0x1p-23 - 1);
      integers.push_back(static_cast<int64_t>(bits >> 62));
    }
  }

  Dim sum() {
    const Nesting nesting(depth_);
    Dim result = product();
    while (scanner_.peek() == '+' || scanner_.peek() == '-') {
      scanner_.accept("+");
      result = result + product();
    }
    return result;
  }

  Dim product() {
    const int64_t sign = scanner_.accept("-") ? -1 : 1;
    Dim result = factor();
    while (true) {
      if (scanner_.accept("*")) {
        result = result * factor();
      } else if (scanner_.accept("/")) {
        result = floor_div(result, factor());
      } else {
        return result * sign;
      }
    }
  }

  Dim factor() {
    if (scanner_.at_number()) return scanner_.integer();
    const std::string name = scanner_.peek() == '(' ? "floor" : scanner_.name();
    if (scanner_.peek() != '(') return symbols_.try_emplace(name, Dim::symbol(name)).first->second;
    Shape operands;
    list("(", ")", [&] { operands.push_back(sum()); });
    if (name == "floor" && operands.size() == 1) return operands[0];  // Division already floors.
    require(operands.size() == 2, "{} takes two sizes", quote(name));
    if (name == "min") return min(operands[0], operands[1]);
    if (name == "max") return max(operands[0], operands[1]);
    require(name == "broadcast", "{} is not a function of sizes", quote(name));
    return broadcast_dim(operands[0], operands[1]);
  }

  TextScanner scanner_;
  Bindings symbols_;
  int depth_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).parse(); }

}  // namespace pippin
