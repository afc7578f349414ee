// Classes of ops that the analyses treat alike.
#pragma once

#include <initializer_list>

#include "ir/graph.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/index.h"
#include "ir/ops/layout.h"

namespace pippin::coreml {

template <OpStruct... T>
bool is_any(Node node) {
  return (node.as<T>() || ...);
}

// Whether the node is of the family `T`, and one of these kinds.
template <OpStruct T>
bool is_kind(Node node, std::initializer_list<decltype(T::kind)> kinds) {
  const T* op = node.as<T>();
  for (const auto kind : kinds) {
    if (op && op->kind == kind) return true;
  }
  return false;
}

// Whether every element of the result is an element of an input.
inline bool moves_elements(Node node) {
  return is_any<Reshape, Transpose, Broadcast, Concat, Slice, SliceUpdate, Pad, Gather,
                GatherElements, GatherNd>(node);
}

inline bool is_index_operand(Node node, int operand) {
  return operand == 1 && is_any<Gather, GatherElements, GatherNd, ScatterElements, ScatterNd>(node);
}

}  // namespace pippin::coreml
