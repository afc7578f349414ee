// From the bytes of model.mlmodel to a Package.
#pragma once

#include <functional>
#include <string>

#include "mil/program.h"

namespace pippin::mil {

// Gives the value that a program refers to in a weight file, or throws an Error.
using WeightLookup = std::function<Literal(const std::string& file, uint64_t offset, const Type&)>;

Package decode_model(const Bytes& specification, const WeightLookup& find_weight);

}  // namespace pippin::mil
