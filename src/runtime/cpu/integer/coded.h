// Values that the planner holds as bytes.
//
// A quantized graph says `dequantize`, a float op, `quantize`. Planning a `dequantize` adds no
// step: its result is noted as the codes and a table of what each stands for. An element-wise op on
// one such value only changes the table, which the reference kernels work out. Integer layers read
// the codes, and floats are made only if some other step asks for them.
#pragma once

#include <map>
#include <optional>

#include "ir/graph.h"
#include "runtime/cpu/step.h"

namespace pippin::cpu {

class Planner;

struct Coded {
  View codes;    // Always u8. Signed integers are held plus 128, unless they come from outside.
  Tensor table;  // The value of each code. Undefined if that is known only at run time.

  // Set if the value is (integers[code] - zero) * scale, with one scale in all or one for each row.
  Tensor integers;
  Value scale, zero;
};

// Rows of floats that were rounded to signed codes, with a scale for each run.
struct RoundedRows {
  View codes, runs;
  View shifts;  // If defined, each row's numbers are too small by this much.
};

struct CodedValues {
  std::map<int, Coded> by_value;
  // Steps that several layers may share.
  std::map<int, View> plain_codes;
  std::map<Ints, RoundedRows> rounded;
};

// The scale and zero point of a layer's input, which are read as it runs.
struct InputCoding {
  Ref scales, zeros;
  bool is_signed = false;
  bool by_row = false;

  const float* scale(const Frame& frame, int64_t row = 0) const {
    return frame.at(scales) + (by_row ? row : 0);
  }
  int zero(const Frame& frame, int64_t row = 0) const {
    return frame.at<uint8_t>(zeros)[by_row ? row : 0] ^ (is_signed ? 128 : 0);
  }
};

// Null unless the value is held as codes.
const Coded* find_coded(Planner& planner, Value value);

// The same, if it is evenly spaced: dequantized, and at most moved about since. A constant counts.
const Coded* find_dequantized(Planner& planner, Value value);
bool has_scale_by_row(const Coded& coded);

// For a dequantized value: codes that stand for (code - zero) * scale, and where those two are.
View plain_codes(Planner& planner, Value value);
InputCoding input_coding(Planner& planner, const Coded& coded, Step& step);

// The same two numbers, if they are single constants and the scale is positive.
struct FixedCoding {
  float scale = 1;
  float zero = 0;
};
std::optional<FixedCoding> fixed_coding(Value scale, Value zero);

// Notes that the result of a `quantize` node is in `codes`.
void bind_codes(Planner& planner, Value value, const View& codes);

// Notes that `value` is (code - zero) * scale, which are constants.
void bind_dequantized(Planner& planner, Value value, const View& codes, Value scale, Value zero);

// Adds the step that makes a coded value in its own type.
View decode(Planner& planner, Value value);

// Adds a step that writes table[code], where the table holds bytes.
void add_look_up(Planner& planner, const View& codes, const Tensor& table, const View& result);

// A table of u8 or i8 as codes: the signed ones plus 128.
Tensor as_codes(const Tensor& integers);

}  // namespace pippin::cpu
