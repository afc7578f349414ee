#pragma once

#include <set>
#include <string>
#include <vector>

#include "mil/program.h"
#include "runtime/overlay.h"

namespace pippin {

// The sizes that one input is compiled for: what one `--shape NAME=1x3x1..512` says.
struct ShapeRequest {
  std::string input;
  Ints min;
  Ints max;  // Equal to `min` on a fixed axis.
};

struct CompileOptions {
  std::vector<Backend> backends = {Backend::kCoreMl, Backend::kCpu};  // In order of preference.
  mil::Opset opset = mil::Opset::kCoreML7;
  Precision precision = Precision::kFp16;
  std::set<std::string> fp32_layers;  // Source layers that keep fp32 in an fp16 program.

  // Several for one input are enumerated sizes; those of different inputs pair up by position.
  std::vector<ShapeRequest> shapes;

  std::set<std::string> cpu_ops;    // IR or source op names kept off delegates.
  std::set<std::string> cpu_nodes;  // Source layers kept off delegates.
  bool require_full = false;        // Any fallback to the CPU is an error.
  bool keep_small_partitions = false;
};

}  // namespace pippin
