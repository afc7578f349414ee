// What makes a package convenient in an app: inputs that take pictures, and named classes.
#pragma once

#include <string>
#include <vector>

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

// Adds a classifier's two outputs, from the output that has one score for each label. Returns
// whether it had to put a softmax before them.
bool add_classifier(mil::Function& function, const std::vector<std::string>& labels);

}  // namespace pippin::coreml
