// What a graph says about the kind of thing that one of its outputs is.
//
// A decision turns floats into a choice: an argmax, a threshold, a rounding, a box suppression.
// Where two scores all but tie, the least rounding tips it, and all that follows differs though
// nothing is wrong.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace pippin {

// The results that jump as the node's float operands change. A decision has some.
Values choices_of(Node node);

// Every decision that the value depends on.
std::vector<Node> decisions_behind(Value value);

// The argmax, top-k or comparison whose choice this is, element for element. Null if there is none.
Node decision_giving(Value value);

// Whether these are 8 or 16-bit integers that were rounded from floats: pixels, or sound.
bool holds_levels(Value value);

// Whether it is worked out from the inputs through floats, so that precision could change it.
bool depends_on_floats(Value value);

// A run of channels that one operand of a concatenation supplied.
struct JoinedPart {
  int64_t size = 0;
  bool holds_integers = false;  // Such as class numbers, cast to sit beside boxes.
};

// The parts that were joined along this axis, in order. None if it is not known to be a join.
std::vector<JoinedPart> joined_parts(Value value, int axis);

}  // namespace pippin
