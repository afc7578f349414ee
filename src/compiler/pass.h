// A pass is a named change to a graph. Each is run through a PassRunner, which can check the graph
// after it and write the graph's text to a folder.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace pippin {

struct Pass {
  std::string_view name;
  std::function<bool(Graph&)> run;  // False only if the graph is as it was.
};

// With PIPPIN_CHECK_PASSES=1 in the environment, as in the tests, a graph that a pass has left
// malformed is an InternalError that names the pass.
class PassRunner {
 public:
  PassRunner() = default;
  // Dumps into `folder`, unless that is empty. `form` goes into the names of the files.
  PassRunner(const std::string& folder, std::string form);

  // For a function, a partition or a region. Its name, made safe, is added to those of the files.
  PassRunner for_part(std::string_view name, const Graph& part) const;

  bool run(const Pass& pass, Graph& graph) const;

  // Checks and dumps a graph that no pass has made. `remarks` gives lines to follow its text.
  void show(std::string_view name, const Graph& graph,
            const std::function<std::string()>& remarks = nullptr) const;

 private:
  class Dump;

  void check(std::string_view name, const Graph& graph) const;

  std::shared_ptr<Dump> dump_;
  std::string subject_;
  std::set<std::string> outer_symbols_;
};

}  // namespace pippin
