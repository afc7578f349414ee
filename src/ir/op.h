// An op is a plain struct with a name, attributes, `fields` and `infer`; `Op` holds any of them.
//
//   struct Softmax {
//     static constexpr std::string_view kName = "softmax";
//     int axis = 0;
//     static void fields(auto& op, auto&& visit) { visit("axis", op.axis); }
//     TensorType infer(const TensorType& x) const;
//   };
//
// `infer` takes one TensorType per input, or one TypeSpan, and returns a TensorType or Types. It
// rejects all that it can prove wrong, so kernels trust their shapes. Printing, parsing, comparing
// and storing all come from `fields`. Names and fields are file format: only append.
//
// An op whose first field is an enum called "kind" is a family, spelt by that enum's names.
// `static constexpr bool kBindsDims = true` marks an op that gives values to the symbols that it
// is the first to mention. An op with no results is kept for its effect.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/type.h"

namespace pippin {

class Graph;
using Region = std::shared_ptr<const Graph>;
using TypeSpan = std::span<const TensorType>;
using Floats = std::vector<float>;

struct EnumRef {
  uint8_t* value;
  EnumNames names;
};

struct Field {
  std::string_view name;
  std::variant<bool*, int*, int64_t*, float*, std::string*, Ints*, Floats*, EnumRef, Dim*, Shape*,
               Types*, Tensor*, Region*>
      value;
};

// Everything that generic code can do with one kind of op.
struct OpInfo {
  std::string_view name;
  bool binds_dims;
  int input_count;                                // -1 if `infer` checks it.
  std::shared_ptr<void> (*copy)(const void* op);  // Null gives the defaults.
  void (*fields)(void* op, std::vector<Field>& fields);
  Types (*infer)(const void* op, TypeSpan inputs);
};

template <class T>
concept OpStruct = requires { T::kName; };

namespace op_detail {

inline Types as_types(Types types) { return types; }
Types as_types(TensorType type);

template <class T, class Result, class... Inputs>
constexpr int input_count(Result (T::*)(Inputs...) const) {
  return (std::is_same_v<Inputs, TypeSpan> || ...) ? -1 : static_cast<int>(sizeof...(Inputs));
}

template <class T>
Types infer(const void* erased, TypeSpan inputs) {
  const T& op = *static_cast<const T*>(erased);
  if constexpr (input_count(&T::infer) < 0) {
    return as_types(op.infer(inputs));
  } else {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return as_types(op.infer(inputs[I]...));
    }(std::make_index_sequence<input_count(&T::infer)>());
  }
}

template <class T>
void list_fields(void* op, std::vector<Field>& fields) {
  T::fields(*static_cast<T*>(op), [&]<class F>(std::string_view name, F& value) {
    if constexpr (NamedEnum<F>) {
      fields.push_back({name, EnumRef{reinterpret_cast<uint8_t*>(&value), enum_names(value)}});
    } else {
      fields.push_back({name, &value});
    }
  });
}

std::shared_ptr<void> own(void* op, void (*destroy)(void*));

template <class T>
std::shared_ptr<void> copy(const void* op) {
  return own(op ? new T(*static_cast<const T*>(op)) : new T(),
             [](void* owned) { delete static_cast<T*>(owned); });
}

}  // namespace op_detail

template <OpStruct T>
inline constexpr OpInfo kOpInfo = {
    T::kName,           requires { T::kBindsDims; }, op_detail::input_count(&T::infer),
    op_detail::copy<T>, op_detail::list_fields<T>,   op_detail::infer<T>};

// Any op. Immutable once it is in a graph; copies share the attributes.
class Op {
 public:
  template <OpStruct T>
  Op(const T& op) : Op(kOpInfo<T>, &op) {}
  explicit Op(const OpInfo& info, const void* op = nullptr);

  template <OpStruct T>
  const T* as() const {
    return info_->name == T::kName ? static_cast<const T*>(data_.get()) : nullptr;
  }

  const OpInfo& info() const { return *info_; }
  std::string_view name() const;  // As spelt: "relu", where info().name is "unary".

  Types infer(TypeSpan inputs) const;

  // References to the attributes. Write through them only on a new op or a fresh `clone`.
  std::vector<Field> fields() const;
  Op clone() const;

  std::vector<Region> regions() const;

  // The symbols that the attributes mention, those in regions included.
  std::vector<Dim> symbols() const;
  // Substitutes in the attributes, but not in regions, which read the bindings when they run.
  Op substitute(const Bindings& bindings) const;

  // The same op with equal attributes. Tensors compare by contents, regions by identity.
  friend bool operator==(const Op& a, const Op& b);
  uint64_t hash() const;

 private:
  const OpInfo* info_;
  std::shared_ptr<void> data_;
};

}  // namespace pippin
