#pragma once

#include <string>

#include "base/bytes.h"
#include "ir/model.h"

namespace pippin::onnx {

// The model's constants point into `file`. `path` is where it lies, for finding external data;
// empty if it has no place on disk. Errors name the node but not the file.
Model import_model(const Bytes& file, const std::string& path);

}  // namespace pippin::onnx
