#pragma once

#include "ir/op.h"

namespace pippin {

enum class RandomKind : uint8_t {
  kUniform,  // In [0, 1).
  kNormal,   // With mean 0 and variance 1.
};
EnumNames enum_names(RandomKind);  // "random_uniform"

// The next f32 numbers of a stream, so other ones each time that the node runs. It is the one op
// that is not a function of its operands: nothing may fold it, merge it with its like or copy it.
// Importers add it through ir/compose/noise.h.
//
// Each session has its own streams. One with a seed starts alike in every session, with the numbers
// of NumPy's RandomState(seed); one without starts from the system's entropy.
//
// To compare two forms of a model, hold an `eval::FixedNoise` (eval/random_streams.h) while both
// run. Every run of every session on that thread then starts each stream from the same place. That
// holds for a simulated package too, since `stream` is kept in the name of the MIL operation.
struct Random {
  static constexpr std::string_view kName = "random";
  static constexpr int kNoSeed = -1;
  RandomKind kind = RandomKind::kUniform;
  Shape shape;
  int stream = 0;  // Tells this node from the model's others, whatever order they run in.
  int seed = kNoSeed;
  static void fields(auto& op, auto&& visit) {
    visit("kind", op.kind), visit("shape", op.shape);
    visit("stream", op.stream), visit("seed", op.seed);
  }
  TensorType infer() const;
};

}  // namespace pippin
