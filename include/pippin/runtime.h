// Pippin's C++ API, for running .pippin programs. See docs/programs.md.
//
//   pippin::Session session(pippin::Program::load("model.pippin"));
//   const pippin::Tensor image = pippin::Tensor::view(pippin::DType::kF32, {1, 3, 224, 224},
//   pixels); std::span<const float> scores = session.run({&image, 1})[0].data<float>();
//
// Bad input throws pippin::Error.
#pragma once

#include "base/error.h"
#include "base/tensor.h"
#include "runtime/apple/delegates.h"
#include "runtime/delegate.h"
#include "runtime/program.h"
#include "runtime/session.h"
