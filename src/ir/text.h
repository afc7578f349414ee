// The graph's text form, which parses back. docs/architecture.md has an example.
//
//   dim n: 1..512                     bounds of a symbol; optional
//   input x: f32[n,3]
//   w = f32[3] {1, 2.5, -inf}         a constant; {7} fills it, {random 1} draws from a seed
//   q = i4[2] {-8, 7}                 a constant of i8 or u8, packed to 1 to 7 bits
//   y = mul(x, w) @ "layer1"          with the source's name
//   values, indices = top_k(y, k=2, axis=1)
//   output z = add(y, f32[] {1})      constants may be written in place
//   output y                          or: output other_name = y
//
// Attributes left at their defaults are omitted. A region is an attribute: body={ ... }.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace pippin {

struct TextOptions {
  bool sources = false;
  bool types = false;                // Each result's type, as a comment.
  int64_t max_elements = INT64_MAX;  // Larger constants print as {...}, which does not parse.
};

// Values are numbered and constants written in place, so equal graphs give equal text.
std::string to_text(const Graph& graph, const TextOptions& options = {});

Graph parse_graph(std::string_view text);

}  // namespace pippin
