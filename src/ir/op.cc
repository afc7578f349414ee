#include "ir/op.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "base/require.h"
#include "ir/graph.h"

namespace pippin {
namespace {

void for_each_dim(const Field& field, const auto& function) {
  if (Dim* const* dim = std::get_if<Dim*>(&field.value)) function(**dim);
  if (Shape* const* shape = std::get_if<Shape*>(&field.value)) {
    for (Dim& dim : **shape) function(dim);
  }
  if (Types* const* types = std::get_if<Types*>(&field.value)) {
    for (TensorType& type : **types) {
      for (Dim& dim : type.shape) function(dim);
    }
  }
}

void collect_symbols(const Op& op, std::vector<Dim>& symbols) {
  for (const Field& field : op.fields()) {
    for_each_dim(field, [&](const Dim& dim) { dim.collect_symbols(symbols); });
    if (Region* const* region = std::get_if<Region*>(&field.value); region && **region) {
      for (const Node node : (**region)->nodes()) collect_symbols(node.op(), symbols);
    }
  }
}

template <class T>
bool same(const T* a, const T* b) {
  return *a == *b;
}
bool same(EnumRef a, EnumRef b) { return *a.value == *b.value; }
bool same(const float* a, const float* b) {
  return std::bit_cast<uint32_t>(*a) == std::bit_cast<uint32_t>(*b);
}
bool same(const Tensor* a, const Tensor* b) {
  return a->defined() && b->defined() ? identical(*a, *b) : a->defined() == b->defined();
}

// Anything left out of a hash only costs a comparison.
template <class T>
uint64_t hash_of(const T* value) {
  if constexpr (std::is_integral_v<T>) return static_cast<uint64_t>(*value);
  return 0;
}
uint64_t hash_of(EnumRef value) { return *value.value; }
uint64_t hash_of(const float* value) { return std::bit_cast<uint32_t>(*value); }
uint64_t hash_of(const std::string* text) { return hash_bytes(*text); }
uint64_t hash_of(const Dim* dim) {
  return dim->is_static() ? dim->value() : hash_bytes(to_string(*dim));
}
uint64_t hash_list(const auto& items) {
  uint64_t hash = items.size();
  for (const auto& item : items) hash = hash_combine(hash, hash_of(&item));
  return hash;
}
uint64_t hash_of(const Ints* values) { return hash_list(*values); }
uint64_t hash_of(const Shape* shape) { return hash_list(*shape); }
uint64_t hash_of(const Tensor* tensor) {
  if (!tensor->defined()) return 0;
  constexpr int64_t kSamples = 16;  // Reading a whole weight would cost more than it saves.
  uint64_t hash = hash_list(tensor->shape());
  for (int64_t i = 0; i < tensor->size(); i += ceil_div(tensor->size(), kSamples)) {
    hash = hash_combine(hash, std::bit_cast<uint64_t>(tensor->at(i)));
  }
  return hash;
}

}  // namespace

Types op_detail::as_types(TensorType type) {
  Types types;
  types.push_back(std::move(type));
  return types;
}

std::shared_ptr<void> op_detail::own(void* op, void (*destroy)(void*)) { return {op, destroy}; }

Op::Op(const OpInfo& info, const void* op) : info_(&info), data_(info.copy(op)) {}

std::string_view Op::name() const {
  const std::vector<Field> all = fields();
  const bool has_kind = !all.empty() && all[0].name == "kind";
  const EnumRef* kind = has_kind ? std::get_if<EnumRef>(&all[0].value) : nullptr;
  return kind ? kind->names[*kind->value] : info_->name;
}

Types Op::infer(TypeSpan inputs) const {
  if (info_->input_count >= 0 && info_->input_count != std::ssize(inputs)) {
    fail("{} takes {}, not {}", name(), count_of(info_->input_count, "input"), inputs.size());
  }
  return info_->infer(data_.get(), inputs);
}

std::vector<Field> Op::fields() const {
  std::vector<Field> fields;
  info_->fields(data_.get(), fields);
  return fields;
}

Op Op::clone() const { return Op(*info_, data_.get()); }

std::vector<Region> Op::regions() const {
  std::vector<Region> regions;
  for (const Field& field : fields()) {
    if (Region* const* region = std::get_if<Region*>(&field.value)) regions.push_back(**region);
  }
  return regions;
}

std::vector<Dim> Op::symbols() const {
  std::vector<Dim> symbols;
  collect_symbols(*this, symbols);
  return symbols;
}

Op Op::substitute(const Bindings& bindings) const {
  if (bindings.empty()) return *this;
  Op copy = clone();
  for (const Field& field : copy.fields()) {
    for_each_dim(field, [&](Dim& dim) { dim = dim.substitute(bindings); });
  }
  return copy;
}

bool operator==(const Op& a, const Op& b) {
  if (a.info_->name != b.info_->name) return false;
  const std::vector<Field> left = a.fields();
  const std::vector<Field> right = b.fields();
  return std::equal(left.begin(), left.end(), right.begin(), [](const Field& x, const Field& y) {
    return std::visit(
        [&]<class Ref>(Ref own) {
          if constexpr (std::is_pointer_v<Ref>) {
            return same(&std::as_const(*own), &std::as_const(*std::get<Ref>(y.value)));
          } else {
            return same(own, std::get<Ref>(y.value));
          }
        },
        x.value);
  });
}

uint64_t Op::hash() const {
  uint64_t hash = hash_bytes(info_->name);
  for (const Field& field : fields()) {
    hash = hash_combine(hash, std::visit(
                                  []<class Ref>(Ref value) {
                                    if constexpr (std::is_pointer_v<Ref>) {
                                      return hash_of(&std::as_const(*value));
                                    } else {
                                      return hash_of(value);
                                    }
                                  },
                                  field.value));
  }
  return hash;
}

}  // namespace pippin
