// Where the Random op gets its numbers. They belong to the thread's current run rather than being
// passed down, so that they also reach a delegate that simulates a package on the CPU.
#pragma once

#include <map>
#include <random>

#include "ir/ops/random.h"

namespace pippin::eval {

// How far each stream has got.
using RandomStreams = std::map<int, std::mt19937>;

// For the length of one run, this thread draws from `streams`, unless its noise is fixed.
class DrawFrom {
 public:
  explicit DrawFrom(RandomStreams& streams);
  DrawFrom(const DrawFrom&) = delete;
  DrawFrom& operator=(const DrawFrom&) = delete;
  ~DrawFrom();

 private:
  RandomStreams* outer_;
};

// While one exists, every run on this thread draws the same numbers. Bundled test cases hold
// results that were made from them, so they are part of the file format.
class FixedNoise {
 public:
  FixedNoise();
  FixedNoise(const FixedNoise&) = delete;
  FixedNoise& operator=(const FixedNoise&) = delete;
  ~FixedNoise();

 private:
  RandomStreams streams_;
  RandomStreams* outer_;
};

std::mt19937& generator_for(const Random& op);

}  // namespace pippin::eval
