// Each reader names the fields of its table in an enum, in the order that numbers them.
#include "frontends/torch/executorch/program.h"

#include <algorithm>

#include "base/require.h"
#include "frontends/torch/executorch/flat_table.h"
#include "frontends/torch/import.h"
#include "frontends/torch/operators.h"

namespace pippin::torch {
namespace {

constexpr std::string_view kProgramMagic = "ET12";
constexpr std::string_view kBundleMagic = "BP08";

std::string_view magic_at(std::string_view file, size_t offset) {
  return file.substr(std::min(offset, file.size()), 4);
}

template <class List>
const auto& item(const List& list, int64_t index, std::string_view what) {
  require(0 <= index && index < std::ssize(list), "there is no {} {}", what, index);
  return list[index];
}

Ints read_axis_order(const FlatTable& table, int field, const Ints& sizes) {
  require(std::ssize(sizes) <= kMaxRank, "a tensor has {} axes", sizes.size());
  const Ints order = table.scalars<uint8_t>(field);
  if (order.empty() || sizes.empty()) return axis_range(0, std::ssize(sizes));
  require(order.size() == sizes.size() && is_permutation(order), "{} does not order the axes of {}",
          order, sizes);
  return order;
}

// The tensor that starts `bytes`.
Tensor read_elements(const Bytes& bytes, DType dtype, const Ints& sizes, const Ints& order) {
  const Tensor stored = bytes.slice(0, element_count(sizes) * size_of(dtype))
                            .as_tensor(dtype, permuted(sizes, order));
  return std::ranges::is_sorted(order) ? stored : transposed(stored, inverse_permutation(order));
}

class ProgramReader {
 public:
  explicit ProgramReader(const Bytes& file) : root_(FlatTable::root(file)) {
    enum : uint8_t { kOffset, kSize };
    constexpr size_t kHeaderAt = 8;
    constexpr size_t kSegmentBaseAt = 24;
    const bool has_header = magic_at(file.view(), kHeaderAt) == "eh00";
    const uint64_t base = has_header ? file.load<uint64_t>(kSegmentBaseAt) : 0;
    for (const FlatTable& segment : root_.tables(kSegments)) {
      const auto offset = segment.scalar<uint64_t>(kOffset);
      const auto size = segment.scalar<uint64_t>(kSize);
      require(size == 0 || (base <= file.size() && offset <= file.size() - base &&
                            size <= file.size() - base - offset),
              "the file is cut short: it has {} bytes, but a segment takes {} from byte {}\n"
              "  help: download or export it again",
              file.size(), size, base + offset);
      segments_.push_back(size == 0 ? Bytes() : file.slice(base + offset, size));
    }
  }

  ExecutorchProgram program() const {
    enum : uint8_t { kKey, kSegment };
    ExecutorchProgram program;
    for (const FlatTable& plan : root_.tables(kPlans)) {
      program.methods.push_back(with_place([&] { return "method " + quote(plan.text(0)); },
                                           [&] { return method(plan); }));
    }
    require(!program.methods.empty(), "the program has no method");
    for (const FlatTable& entry : root_.tables(kNamedData)) {
      program.named_data.emplace(entry.text(kKey), segment(entry.scalar<uint32_t>(kSegment)));
    }
    return program;
  }

 private:
  enum : uint8_t {
    kVersion,
    kPlans,
    kInlineConstants,
    kInlineDelegates,
    kSegments,
    kConstantSegment,
    kMutableSegments,
    kNamedData
  };

  const Bytes& segment(int64_t index) const { return item(segments_, index, "segment"); }

  // A segment from the start of its buffer `index` on.
  Bytes buffer(const FlatTable& offsets, int64_t index) const {
    enum : uint8_t { kSegment, kOffsets };
    const Bytes& bytes = segment(offsets.scalar<uint32_t>(kSegment));
    const auto offset =
        offsets.bytes(kOffsets, sizeof(uint64_t)).load<uint64_t>(index * sizeof(uint64_t));
    return bytes.slice(offset, bytes.size() - std::min<uint64_t>(offset, bytes.size()));
  }

  Slot tensor(const FlatTable& table) const {
    enum : uint8_t { kType, kSizes = 2, kOrder, kBuffer = 5, kAllocation, kDynamism = 8, kExtra };
    enum : uint8_t { kArena, kOffsetLow, kOffsetHigh };
    enum : uint8_t { kMutableSegment, kName, kIsExternal };
    Slot slot{.kind = Slot::Kind::kTensor};
    slot.dtype = read_dtype(table.scalar<uint8_t>(kType));
    slot.sizes = table.scalars<int32_t>(kSizes);
    slot.axis_order = read_axis_order(table, kOrder, slot.sizes);
    slot.is_dynamic = table.scalar<uint8_t>(kDynamism) != 0;
    const FlatTable extra = table.table(kExtra);
    slot.name = extra.text(kName);
    require(extra.scalar<uint8_t>(kIsExternal) == 0,
            "the weight {} is in a separate .ptd file\n"
            "  help: export again without external_constants",
            quote(slot.name));
    if (const FlatTable allocation = table.table(kAllocation)) {
      slot.address = {
          allocation.scalar<uint32_t>(kArena),
          static_cast<int64_t>(uint64_t{allocation.scalar<uint32_t>(kOffsetHigh)} << 32 |
                               allocation.scalar<uint32_t>(kOffsetLow))};
    }

    const int64_t index = table.scalar<uint32_t>(kBuffer);
    if (element_count(slot.sizes) == 0) {
      slot.data = Tensor::empty(slot.dtype, slot.sizes);
      slot.address.reset();
    } else if (index != 0) {
      Bytes bytes;
      if (slot.address) {
        const int64_t group = extra.scalar<int64_t>(kMutableSegment);
        bytes = buffer(item(mutable_segments_, group, "mutable segment"), index);
      } else if (inline_constants_.size() > 1) {
        bytes = item(inline_constants_, index, "constant").bytes(0);
      } else {
        bytes = buffer(root_.table(kConstantSegment), index);
      }
      slot.data = read_elements(bytes, slot.dtype, slot.sizes, slot.axis_order);
    }
    return slot;
  }

  Slot slot(const FlatTable& value) const {
    // clang-format off
    enum : uint8_t {
      kNull = 1, kInt, kBool, kDouble, kTensor, kString, kInts, kDoubles, kBools, kTensors,
      kOptionalTensors
    };
    // clang-format on
    const FlatTable table = value.table(1);
    Operands list;
    switch (const int type = value.scalar<uint8_t>(0)) {
      case kNull: return {};
      case kInt: return {.literal = Operand::integer(table.scalar<int64_t>(0))};
      case kBool: return {.literal = Operand::boolean(table.scalar<uint8_t>(0) != 0)};
      case kDouble: return {.literal = Operand::real(table.scalar<double>(0))};
      case kTensor: return tensor(table);
      case kString: return {.literal = Operand::text(std::string(table.text(0)))};
      case kInts: return {.kind = Slot::Kind::kList, .items = table.scalars<int64_t>(0)};
      case kTensors:
      case kOptionalTensors: return {.kind = Slot::Kind::kList, .items = table.scalars<int32_t>(0)};
      case kDoubles:
        for (const double x : table.scalars<double, double>(0)) list.push_back(Operand::real(x));
        return {.literal = list};
      case kBools:
        for (const int64_t x : table.scalars<uint8_t>(0)) list.push_back(Operand::boolean(x != 0));
        return {.literal = list};
      default: fail("a value has the unknown type {}", type);
    }
  }

  static Instruction instruction(const FlatTable& entry, const Method& method) {
    using enum Instruction::Kind;
    Instruction result{static_cast<Instruction::Kind>(entry.scalar<uint8_t>(0))};
    const FlatTable table = entry.table(1);
    const int64_t first = table.scalar<int32_t>(0);
    if (result.kind == kKernel || result.kind == kDelegate) {
      if (result.kind == kKernel) item(method.kernels, first, "operator");
      if (result.kind == kDelegate) item(method.delegates, first, "delegate");
      result.target = first;
      result.slots = table.scalars<int32_t>(1);
    } else {
      require(result.kind != kNone && result.kind <= kFree, "an instruction is of an unknown kind");
      result.slots = {first};
      result.target = table.scalar<int32_t>(1);
      if (result.kind == kMove) item(method.slots, result.target, "value");
    }
    for (const int64_t index : result.slots) item(method.slots, index, "value");
    return result;
  }

  static void read_chain(const FlatTable& chain, Method& method) {
    enum : uint8_t { kInstructions = 2, kStackTraces };
    enum : uint8_t { kFile, kLine };
    const std::vector<FlatTable> traces = chain.tables(kStackTraces);
    size_t next_trace = 0;  // There is one for each kernel call, if there are any.
    for (const FlatTable& entry : chain.tables(kInstructions)) {
      Instruction& added = method.instructions.emplace_back(instruction(entry, method));
      if (added.kind != Instruction::Kind::kKernel || next_trace == traces.size()) continue;
      for (const FlatTable& frame : traces[next_trace++].tables(0)) {
        const std::string location =
            user_location(frame.text(kFile), std::to_string(frame.scalar<int32_t>(kLine)));
        if (!location.empty()) added.location = location;
      }
    }
  }

  DelegateBlob delegate(const FlatTable& table) const {
    enum : uint8_t { kBackend, kPayload };
    enum : uint8_t { kIsSegment, kIndex };
    const FlatTable payload = table.table(kPayload);
    const int64_t index = payload.scalar<uint32_t>(kIndex);
    return {std::string(table.text(kBackend)),
            payload.scalar<uint8_t>(kIsSegment) != 0
                ? segment(index)
                : item(inline_delegates_, index, "delegate payload").bytes(0)};
  }

  Method method(const FlatTable& plan) const {
    enum : uint8_t { kName, kSpecs, kValues, kInputs, kOutputs, kChains, kOperators, kDelegates };
    Method method{.name = std::string(plan.text(kName)),
                  .input_spec = std::string(plan.table(kSpecs).text(0)),
                  .output_spec = std::string(plan.table(kSpecs).text(1)),
                  .inputs = plan.scalars<int32_t>(kInputs),
                  .outputs = plan.scalars<int32_t>(kOutputs)};
    for (const FlatTable& value : plan.tables(kValues)) method.slots.push_back(slot(value));
    for (const Slot& list : method.slots) {
      for (const int64_t index : list.items) {
        require(index == -1 || item(method.slots, index, "value").kind != Slot::Kind::kList,
                "a list holds a list");
      }
    }
    for (const int64_t index : method.inputs) item(method.slots, index, "value");
    for (const int64_t index : method.outputs) item(method.slots, index, "value");
    for (const FlatTable& op : plan.tables(kOperators)) {
      std::string name(op.text(0));
      if (const size_t colons = name.find("::"); colons != name.npos) name.replace(colons, 2, ".");
      method.kernels.push_back({name, std::string(op.text(1))});
    }
    for (const FlatTable& table : plan.tables(kDelegates)) {
      method.delegates.push_back(delegate(table));
    }
    for (const FlatTable& chain : plan.tables(kChains)) read_chain(chain, method);
    return method;
  }

  FlatTable root_;
  std::vector<FlatTable> inline_constants_ = root_.tables(kInlineConstants);
  std::vector<FlatTable> inline_delegates_ = root_.tables(kInlineDelegates);
  std::vector<FlatTable> mutable_segments_ = root_.tables(kMutableSegments);
  std::vector<Bytes> segments_;
};

Tensor read_bundled_value(const FlatTable& value) {
  enum : uint8_t { kTensor = 1, kInt, kBool, kDouble };
  enum : uint8_t { kType, kSizes, kData, kOrder };
  const FlatTable table = value.table(1);
  switch (const int type = value.scalar<uint8_t>(0)) {
    case kInt: return Tensor::of<int64_t>({}, {table.scalar<int64_t>(0)});
    case kBool: return Tensor::full(DType::kBool, {}, table.scalar<uint8_t>(0));
    case kDouble: return Tensor::full(DType::kF64, {}, table.scalar<double>(0));
    case kTensor: {
      const Ints sizes = table.scalars<int32_t>(kSizes);
      return read_elements(table.bytes(kData), read_dtype(table.scalar<uint8_t>(kType)), sizes,
                           read_axis_order(table, kOrder, sizes));
    }
    default: fail("a bundled value has the unknown type {}", type);
  }
}

ExecutorchProgram read_bundle(const Bytes& file) {
  enum : uint8_t { kSuites = 1, kProgram };
  enum : uint8_t { kMethod, kCases };
  enum : uint8_t { kInputs, kOutputs };
  const FlatTable root = FlatTable::root(file);
  const Bytes inner = root.bytes(kProgram);
  require(magic_at(inner.view(), 4) == kProgramMagic, "the bundle holds no ExecuTorch program");
  ExecutorchProgram program = ProgramReader(inner).program();
  for (const FlatTable& suite : root.tables(kSuites)) {
    const auto method = std::ranges::find(program.methods, suite.text(kMethod), &Method::name);
    require(method != program.methods.end(), "the bundle tests {}, a method that it lacks",
            quote(suite.text(kMethod)));
    for (const FlatTable& given : suite.tables(kCases)) {
      TestCase& test = method->test_cases.emplace_back();
      for (const FlatTable& x : given.tables(kInputs)) test.inputs.push_back(read_bundled_value(x));
      for (const FlatTable& y : given.tables(kOutputs)) {
        test.outputs.push_back(read_bundled_value(y));
      }
    }
  }
  return program;
}

}  // namespace

bool is_executorch(std::string_view file) {
  return magic_at(file, 4) == kProgramMagic || magic_at(file, 4) == kBundleMagic;
}

DType read_dtype(int64_t code) {
  using enum DType;
  static const std::map<int64_t, DType> kTypes = {
      {0, kU8},  {1, kI8},    {2, kI16},   {3, kI32},  {4, kI64},  {5, kF16}, {6, kF32},
      {7, kF64}, {11, kBool}, {15, kBF16}, {27, kU16}, {28, kU32}, {29, kU64}};
  require(kTypes.contains(code), "Pippin has no tensors of ExecuTorch's element type {}", code);
  return kTypes.at(code);
}

ExecutorchProgram read_executorch(const Bytes& file) {
  require(is_executorch(file.view()), "this is not an ExecuTorch program");
  if (magic_at(file.view(), 4) == kBundleMagic) return read_bundle(file);
  return ProgramReader(file).program();
}

}  // namespace pippin::torch
