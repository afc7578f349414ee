// PyTorch's files: torch.export archives (.pt2) and ExecuTorch programs (.pte, .bpte).
// A model's constants point into `file`. Errors name the module but not the file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "ir/model.h"
#include "mil/package.h"

namespace pippin::torch {

// Takes any zip archive, and says what it is if torch.export.save did not write it.
// Nothing pickled is run.
Model import_exported_program(const Bytes& file);

bool is_executorch(std::string_view file);

// One function per method, `forward` first. A bundle's cases become their test cases.
Model import_executorch(const Bytes& file);

// A Core ML delegate's files, by their paths within its folder: "model.mlpackage/Manifest.json".
struct EmbeddedPackage {
  std::string name;  // Its method and its number, "forward_0"; safe as a file name.
  mil::Files files;
};
std::vector<EmbeddedPackage> embedded_packages(const Bytes& executorch_file);

// Whether there is an importer for a target spelt as PyTorch prints it: "aten.add.Tensor".
bool supports_op(std::string_view target);

// Every operator, sorted, with the parameters that are read: "aten.add.Tensor(self, other,
// alpha=1)". In-place and `_copy` forms follow from these.
std::vector<std::string> operator_schemas();

}  // namespace pippin::torch
