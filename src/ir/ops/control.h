// Control flow. A region gets values only through its inputs, but sees the enclosing symbols.
// `results` states the result types; a symbol that is new there is bound by the actual result.
#pragma once

#include "ir/op.h"

namespace pippin {

// Inputs: a bool scalar, then the inputs of the then-region, then those of the else-region.
struct If {
  static constexpr std::string_view kName = "if";
  static constexpr bool kBindsDims = true;
  Region then_region;
  Region else_region;
  Types results;
  static void fields(auto& op, auto&& visit) {
    visit("then", op.then_region), visit("else", op.else_region), visit("results", op.results);
  }
  Types infer(TypeSpan inputs) const;
};

// Inputs: an i64 scalar limit on iterations, a bool scalar "go on", the carried values, captures.
// Body: (i64 iteration, carried..., captures...) -> (go on, carried..., scanned...).
// Results: the last carried values, then each scanned value stacked on a new first axis.
// A carried value may change size: the body's input then has its own symbols, bound each time.
struct Loop {
  static constexpr std::string_view kName = "loop";
  static constexpr bool kBindsDims = true;
  Region body;
  int carried_count = 0;
  Types results;
  static void fields(auto& op, auto&& visit) {
    visit("body", op.body), visit("carried_count", op.carried_count), visit("results", op.results);
  }
  Types infer(TypeSpan inputs) const;
};

}  // namespace pippin
