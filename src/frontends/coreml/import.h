#pragma once

#include "ir/model.h"
#include "mil/program.h"

namespace pippin::coreml {

enum class Interface : uint8_t {
  kSource,   // That of the model it was compiled from, if the package records it.
  kPackage,  // The features that an app sees.
};

// The graph keeps the package's element types, so running it rounds wherever the package has fp16.
Model import_package(const mil::Package& package, Interface interface = Interface::kSource);

}  // namespace pippin::coreml
