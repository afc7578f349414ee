#pragma once

#include <string_view>

#include "ir/model.h"
#include "mil/program.h"

namespace pippin::coreml {

enum class Interface : uint8_t {
  kSource,   // That of the model it was compiled from, if the package records it.
  kPackage,  // The features that an app sees.
};

enum class Purpose : uint8_t {
  kSimulate,   // The graph stops wherever Core ML would refuse its inputs or is undefined.
  kRecompile,  // It has no such checks, which no package can hold: a negative index counts back.
};

// Entries that the importer adds to `Model::metadata`. An image input is a tensor
// [1,channels,height,width] of pixels from 0 to 255; this prefix and its name give "rgb", "bgr" or
// "gray". A classifier's labels are listed one a line.
inline constexpr std::string_view kImageKeyPrefix = "pippin.image.";
inline constexpr std::string_view kLabelsKey = "pippin.labels";

// The graph keeps the package's element types, so running it rounds wherever the package has fp16.
Model import_package(const mil::Package& package, Interface interface = Interface::kSource,
                     Purpose purpose = Purpose::kSimulate);

}  // namespace pippin::coreml
