// What makes a package convenient in an app: inputs that take pictures, and named classes.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "compiler/coreml/class_scores.h"
#include "compiler/options.h"
#include "io/picture.h"
#include "ir/model.h"
#include "mil/program.h"

namespace pippin::coreml {

// Makes an input take pixels from 0 to 255 as f32[1,channels,height,width]. The graph then does
// the normalisation, and any change of layout and type, itself. An open batch size becomes 1, and
// the input's entries in `shapes` are put into the new layout.
void take_pixels(Function& function, const std::string& input, const PictureOptions& options,
                 std::vector<ShapeRequest>& shapes);

// Declares the lowered form of such an input as an image.
void declare_image(mil::Function& function, const std::string& input, bool is_bgr);

using Labels = std::variant<std::vector<std::string>, Ints>;

// The probabilities are a dictionary, so a repeated label would hide a class: it gets its number.
std::vector<std::string> distinct_labels(const std::vector<std::string>& labels);

// The position of the first output that has one score for each label. Throws if there is none.
size_t find_scores(const mil::Function& function, int64_t count);

struct Classifier {
  mil::Feature scores;  // The value that holds them, which need not be an output.
  ClassScores are;
  Labels labels;
  std::string label_name = "classLabel";
  std::string probabilities_name = "classLabel_probs";
};

// Adds a classifier's two outputs.
void add_classifier(mil::Function& function, const Classifier& classifier);

}  // namespace pippin::coreml
