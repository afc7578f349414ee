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
  kRecompile,  // It has only the package's own checks: an unchecked negative index counts back.
};

// Entries that the importer adds to `Model::metadata`. An image input is a tensor
// [1,channels,height,width] of pixels from 0 to 255; this prefix and its name give "rgb", "bgr" or
// "gray". A classifier's labels are listed one a line.
inline constexpr std::string_view kImageKeyPrefix = "pippin.image.";
inline constexpr std::string_view kLabelsKey = "pippin.labels";

// Those that hold what Xcode shows.
inline constexpr std::pair<std::string_view, std::string mil::Package::*> kDescriptionKeys[] = {
    {"pippin.author", &mil::Package::author},
    {"pippin.description", &mil::Package::description},
    {"pippin.license", &mil::Package::license},
    {"pippin.version", &mil::Package::version},
};

// The op type in the source of an assertion that an input fits the type of its feature.
inline constexpr std::string_view kFeatureRangeCheck = "feature range";

// The graph keeps the package's element types, so running it rounds wherever the package has fp16.
Model import_package(const mil::Package& package, Interface interface = Interface::kSource,
                     Purpose purpose = Purpose::kSimulate);

}  // namespace pippin::coreml
