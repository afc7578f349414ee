#include "runtime/apple/mps_api.h"

namespace pippin::apple {

MpsApi::MpsApi() {
  const auto add = [this](auto& table, auto kind, const char* name, Since since = kFirst) {
    table.try_emplace(kind, this, "MPSGraph", name, since);
  };
  {
    using enum UnaryKind;
    add(unary, kAbs, "absoluteWithTensor:name:");
    add(unary, kNeg, "negativeWithTensor:name:");
    add(unary, kRelu, "reLUWithTensor:name:");
    add(unary, kNot, "notWithTensor:name:");
    add(unary, kIsNan, "isNaNWithTensor:name:");
    add(unary, kIsInf, "isInfiniteWithTensor:name:");
    add(unary, kFloor, "floorWithTensor:name:");
    add(unary, kCeil, "ceilWithTensor:name:");
    add(unary, kRound, "rintWithTensor:name:");
    add(unary, kSqrt, "squareRootWithTensor:name:");
    add(unary, kReciprocal, "reciprocalWithTensor:name:");
    add(unary, kExp, "exponentWithTensor:name:");
    add(unary, kLog, "logarithmWithTensor:name:");
    add(unary, kErf, "erfWithTensor:name:");
    add(unary, kSin, "sinWithTensor:name:");
    add(unary, kCos, "cosWithTensor:name:");
    add(unary, kTanh, "tanhWithTensor:name:");
    add(unary, kSigmoid, "sigmoidWithTensor:name:");
  }
  {
    using enum BinaryKind;
    add(binary, kAdd, "additionWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kSub, "subtractionWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kMul, "multiplicationWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kDiv, "divisionWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kPow, "powerWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kMin, "minimumWithNaNPropagationWithPrimaryTensor:secondaryTensor:name:", kSecond);
    add(binary, kMax, "maximumWithNaNPropagationWithPrimaryTensor:secondaryTensor:name:", kSecond);
    add(binary, kAnd, "logicalANDWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kOr, "logicalORWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kXor, "logicalXORWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kEqual, "equalWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kNotEqual, "notEqualWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kLess, "lessThanWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kLessEqual, "lessThanOrEqualToWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kGreater, "greaterThanWithPrimaryTensor:secondaryTensor:name:");
    add(binary, kGreaterEqual, "greaterThanOrEqualToWithPrimaryTensor:secondaryTensor:name:");
  }
  add(reduce, ReduceKind::kSum, "reductionSumWithTensor:axes:name:");
  add(reduce, ReduceKind::kMean, "meanOfTensor:axes:name:");
  add(reduce, ReduceKind::kProd, "reductionProductWithTensor:axes:name:");
  add(reduce, ReduceKind::kMin, "reductionMinimumPropagateNaNWithTensor:axes:name:");
  add(reduce, ReduceKind::kMax, "reductionMaximumPropagateNaNWithTensor:axes:name:");
}

const MpsApi& mps() {
  static const auto* const api = new MpsApi();
  return *api;
}

}  // namespace pippin::apple
