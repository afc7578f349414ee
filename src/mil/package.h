// Reading and writing .mlpackage folders.
#pragma once

#include <string>
#include <vector>

#include "mil/program.h"

namespace pippin::mil {

// model.mlmodel, and what weight.bin must hold for it.
struct EncodedPackage {
  std::string specification;
  std::vector<Blob> blobs;
};

// The same package always gives the same bytes. No weight is read or copied here.
EncodedPackage encode(const Package& package);

// The inverse of `encode`, for a program's overlay, whose weights are recipes.
Package decode(const Bytes& specification, const std::vector<Blob>& blobs);

// Puts the folder in place in one step. It replaces an older package, but no other folder.
void write_package(const Package& package, const std::string& path);

// Takes the folder or its inner model.mlmodel. Constants point into the mapped weight file.
Package read_package(const std::string& path);

}  // namespace pippin::mil
