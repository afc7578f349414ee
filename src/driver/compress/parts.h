// The parts of a model that can be compressed, and the forms that each can take.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/compress/sites.h"
#include "driver/compress/calibrate.h"
#include "driver/request.h"

namespace pippin {

// A weight or an activation.
struct Part {
  struct Form {
    std::string name;   // "int4"
    int bits = 0;       // 0 for floats.
    int64_t bytes = 0;  // Of a weight.
  };

  Source layer;  // That reads the weight, or that makes the activation.
  bool is_weight = true;
  compress::WeightKey key;
  std::vector<Form> forms;  // From the one that was asked for, through wider ones, to floats.
  double flops = 0;         // Of the nodes that an activation lets work on integers.
};

// For each part, a position in its forms.
using FormChoice = std::vector<int>;

class Parts {
 public:
  // Calibrates, if the request has data. `options` are those that `optimized` was compiled with.
  Parts(std::shared_ptr<const Model> optimized, const CompileRequest& request,
        const CompileOptions& options, bool targets_core_ml);

  const std::vector<Part>& all() const { return parts_; }
  FormChoice narrowest() const { return FormChoice(parts_.size()); }
  FormChoice floats() const;

  // An activation that only layers with float weights would read gains nothing, and stays float.
  FormChoice settled(FormChoice choice) const;

  // Each form of a weight is made when it is first wanted, and kept.
  compress::Plan plan(const FormChoice& choice);

 private:
  struct Weight {
    compress::WeightSite site;
    std::vector<compress::WeightRecipe> recipes;  // One for each form but the last.
    std::vector<std::shared_ptr<const compress::CompressedWeight>> made;
  };
  struct Activation {
    compress::ActivationSite site;
    compress::ActivationGrid grid;
  };

  void add_weights(const CompressionRequest& request, const CompileOptions& options,
                   bool one_palette);
  void add_calibration(const CompileRequest& request);
  void make_weights(const FormChoice& choice);
  int part_of_weight(Value weight) const;  // -1 if it is none.

  std::shared_ptr<const Model> optimized_;
  std::shared_ptr<ThreadPool> pool_;
  Progress progress_;
  std::vector<compress::InputMoments> moments_;

  std::vector<Part> parts_;  // The weights, and then the activations.
  std::vector<Weight> weights_;
  std::vector<Activation> activations_;
  std::map<int, int> weight_parts_;  // By the id of a constant in the first function.
};

}  // namespace pippin
