// A compiled model: whole graphs, and for each the parts that delegates may take.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "runtime/overlay.h"

namespace pippin {

namespace cpu {
class WeightCache;
}
struct Stages;

// Nodes that run together on one back end. A node that no partition lists is an input, is copied
// into each partition that needs it (constants, shape computations), or is checked on entry.
struct Partition {
  Backend backend = Backend::kCpu;
  std::vector<int> nodes;  // Ids, ascending.
  // Why each node is on the CPU. Empty for a delegate, and if no delegate was asked for.
  std::vector<std::string> reasons;
  std::vector<Variant> variants;  // Empty for the CPU.
};
using Partitions = std::vector<Partition>;  // In the order in which they run.

// Immutable. Copies are cheap and share everything, and any number of threads may use one.
class Program {
 public:
  // Runs the graphs as they are, on the CPU.
  explicit Program(Model model);
  // One list per function. Throws unless each can run in its order.
  Program(Model model, std::vector<Partitions> partitions);

  // Maps and verifies a .pippin file. Errors from `load` name the path.
  static Program load(const std::string& path);
  static Program from_bytes(const Bytes& bytes);
  // Whether these are the first bytes of a .pippin file, of any version.
  static bool has_signature(std::string_view bytes);

  // Replaces the file in one step. The same program always gives the same bytes.
  void save(const std::string& path) const;

  const Model& model() const;
  // The position of a function in the model; the empty name is the first. Throws if there is none.
  int function_index(std::string_view name) const;
  const Partitions& partitions(int function = 0) const;

  // What sessions share. A function that is all on the CPU runs whole, and has no stages.
  const Stages& stages(int function = 0) const;
  const std::shared_ptr<cpu::WeightCache>& weight_cache() const;
  // Throws if the weights are mapped in place, and their file has been written to.
  void require_unchanged_file() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pippin
