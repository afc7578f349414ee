#include "eval/random_streams.h"

#include <utility>

namespace pippin::eval {
namespace {

thread_local RandomStreams* streams_of_run = nullptr;
thread_local RandomStreams* fixed_streams = nullptr;

RandomStreams& current_streams() {
  if (fixed_streams) return *fixed_streams;
  if (streams_of_run) return *streams_of_run;
  thread_local RandomStreams outside_any_session;
  return outside_any_session;
}

std::mt19937 start_stream(const Random& op) {
  if (op.seed != Random::kNoSeed) return std::mt19937(op.seed);
  if (fixed_streams) return std::mt19937(op.stream);
  std::random_device entropy;
  std::seed_seq words{entropy(), entropy(), entropy(), entropy()};
  return std::mt19937(words);
}

}  // namespace

DrawFrom::DrawFrom(RandomStreams& streams) : outer_(std::exchange(streams_of_run, &streams)) {
  if (fixed_streams) fixed_streams->clear();
}

DrawFrom::~DrawFrom() { streams_of_run = outer_; }

FixedNoise::FixedNoise() : outer_(std::exchange(fixed_streams, &streams_)) {}

FixedNoise::~FixedNoise() { fixed_streams = outer_; }

std::mt19937& generator_for(const Random& op) {
  RandomStreams& streams = current_streams();
  auto found = streams.find(op.stream);
  if (found == streams.end()) found = streams.emplace(op.stream, start_stream(op)).first;
  return found->second;
}

}  // namespace pippin::eval
