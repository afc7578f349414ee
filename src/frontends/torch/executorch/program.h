// The contents of an ExecuTorch program, as plain data.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "frontends/torch/operand.h"
#include "ir/model.h"

namespace pippin::torch {

// One of a method's numbered values: arguments, results and weights alike.
struct Slot {
  enum class Kind : uint8_t { kLiteral, kTensor, kList };

  Kind kind = Kind::kLiteral;
  Operand literal;
  Ints items;  // Of a list: the numbers of other slots, or -1 for None.

  // Of a tensor.
  DType dtype = DType::kF32;
  Ints sizes;  // Upper bounds, if it is dynamic.
  Ints axis_order;
  bool is_dynamic = false;
  std::optional<std::pair<int64_t, int64_t>> address;  // Arena and offset, if memory is planned.
  Tensor data;  // A constant, or the first value of a buffer that has an address.
  std::string name;
};

struct Instruction {
  enum class Kind : uint8_t { kNone, kKernel, kDelegate, kMove, kJumpIfFalse, kFree };

  Kind kind = Kind::kNone;
  int64_t target = 0;  // An operator, a delegate, the slot moved to or the instruction jumped to.
  Ints slots;
  std::string location;
};

struct KernelName {
  std::string name;  // "aten.add"
  std::string overload;
};

struct DelegateBlob {
  std::string backend;
  Bytes payload;
};

struct Method {
  std::string name;
  std::string input_spec;
  std::string output_spec;
  std::vector<Slot> slots;
  Ints inputs;
  Ints outputs;
  std::vector<Instruction> instructions;
  std::vector<KernelName> kernels;
  std::vector<DelegateBlob> delegates;
  std::vector<TestCase> test_cases;  // With a tensor for every input and output, numbers included.
};

struct ExecutorchProgram {
  std::vector<Method> methods;
  std::map<std::string, Bytes, std::less<>> named_data;
};

DType read_dtype(int64_t code);

// Takes a program or a bundle. Every slot, kernel and delegate that is referred to exists.
ExecutorchProgram read_executorch(const Bytes& file);

}  // namespace pippin::torch
