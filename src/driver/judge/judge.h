// Whether a compiled model's outputs are its source's. This is the one judge: `verify`, the trial
// run, the precision search and the check of compressed weights all ask it.
#pragma once

#include <functional>
#include <vector>

#include "compiler/options.h"
#include "eval/compare.h"
#include "runtime/program.h"

namespace pippin {

// What an output was judged as. Each gives a figure in decibels, so one pass mark serves them all.
enum class Measure : uint8_t {
  kValues,     // Floats by their PSNR, and integers by equality.
  kChannels,   // The channels of a smaller scale, against their own peak.
  kLevels,     // Narrow integers that were rounded from floats, such as a picture's.
  kWaveform,   // By its short-time spectrum.
  kTies,       // Indices and masks, by how far apart the scores are wherever they differ.
  kRows,       // Detections, as a set.
  kStretches,  // What follows a decision, with that decision given the source's result.
};
EnumNames enum_names(Measure);  // "values"

struct Judgement : Comparison {
  Measure measure = Measure::kValues;
  bool is_blank = false;  // It should be empty or constant, which a wrong model gives as readily.
};
using Judgements = std::vector<Judgement>;

// One call of a model. The outputs are those of `source`, or the first few of them.
struct Evidence {
  const Graph& source;
  Tensors inputs;  // With any state after them.
  Tensors expected;
  Tensors actual;
};

// Compiles a model as it would ship, and gives that in a form that runs here.
using Simulate = std::function<Program(Model, const CompileOptions&)>;

struct Judge {
  double min_psnr = kDefaultMinPsnr;
  int threads = 0;

  // If what is judged was compiled here, how. Only then can it be judged in stretches.
  Simulate simulate;
  CompileOptions options;

  Judgements judge(const Evidence& evidence) const;  // One for each output.
};

// The first that fails, or else the one with the lowest figure.
Judgement worst_of(const Judgements& judgements);

}  // namespace pippin
