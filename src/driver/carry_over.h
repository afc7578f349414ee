// What a package has beyond its graph, carried over to the package that is compiled from it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "compiler/pipeline.h"
#include "frontends/coreml/classifier.h"
#include "ir/model.h"
#include "mil/program.h"

namespace pippin {

// The oldest target that the package runs on. For a NeuralNetwork, that of any ML Program.
mil::Opset target_of(const mil::Package& package);

// One function of a package, on its way through the compiler.
class CarriedFunction {
 public:
  // `function` was imported from `source` with its source's interface. Throws if a package for
  // `options` could not keep one of its features. A classifier's two outputs, which a graph holds
  // as tensors, are replaced with the scores behind them.
  CarriedFunction(const mil::Package& package, const mil::Function& source, Function& function,
                  const CompileOptions& options);

  bool is_image(const std::string& input) const;  // By its name in the graph.
  const std::optional<coreml::Labels>& labels() const { return labels_; }

  // If the graph had a classifier's outputs, gives them to `compiled` again and returns true.
  bool restore_classifier(mil::Function& compiled, const coreml::Labels& labels) const;

  // Gives the features what the source's had, but for the sizes of inputs that `options` sets.
  void restore_features(mil::Function& compiled, const CompileOptions& options, Notes& notes) const;

 private:
  using FeaturesByPort = std::map<std::string, const mil::Feature*>;

  void take_out_classifier(Function& function);
  const mil::Feature* find_source(const std::string& port, bool is_input) const;
  void restore_inputs(mil::Function& compiled, const CompileOptions& options, Notes& notes) const;
  void restore_outputs(mil::Function& compiled, Notes& notes) const;

  const mil::Function& source_;
  FeaturesByPort inputs_;
  FeaturesByPort outputs_;
  std::optional<coreml::Labels> labels_;
  std::vector<mil::SourcePort> classifier_ports_;  // All of the graph's first outputs, if need be.
};

}  // namespace pippin
