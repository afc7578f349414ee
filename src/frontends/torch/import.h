// PyTorch's files: torch.export archives (.pt2) and ExecuTorch programs (.pte, .bpte).
// A model's constants point into `file`. Errors name the module but not the file.
#pragma once

#include <string_view>

#include "base/bytes.h"
#include "ir/model.h"

namespace pippin::torch {

// Takes any zip archive, and says what it is if torch.export.save did not write it.
// Nothing pickled is read.
Model import_exported_program(const Bytes& file);

bool is_executorch(std::string_view file);

// One function per method, `forward` first. A bundle's cases become their test cases.
Model import_executorch(const Bytes& file);

// Whether there is an importer for a target spelt as PyTorch prints it: "aten.add.Tensor".
bool supports_op(std::string_view target);

}  // namespace pippin::torch
