// The samples on which a model is calibrated. They are read as they are needed, a file at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "driver/compress/request.h"
#include "driver/load.h"

namespace pippin {

class CalibrationData {
 public:
  // Finds the files, and checks the names, shapes and types of their arrays against the model's
  // first function. With `single`, a sample has a batch of one even if the model could take more.
  CalibrationData(const LoadedModel& model, CalibrationSource source,
                  std::vector<ShapeRequest> shapes, bool single);

  int64_t size() const { return size_; }

  // A few samples, spread over the whole, on which to try the compiled model.
  std::vector<Tensors> samples_to_try() const;
  // Whether the sample is one of those, and there are enough others to fit weights without it.
  bool is_held_out(int64_t index) const;

  // Gives each sample as the source takes it, at a size that is being compiled for. An Error names
  // the sample, whether it comes from reading it or from `visit`.
  using Visit = std::function<void(int64_t index, const Tensors& inputs)>;
  void for_each(const Visit& visit) const;

 private:
  class Stack;
  struct File {
    std::string path;
    int64_t samples = 0;
  };

  std::string place_of(size_t file) const;
  Stack open(const std::string& path) const;
  bool is_tried(int64_t index) const;
  void for_some(const std::function<bool(int64_t)>& is_wanted, const Visit& visit) const;

  const LoadedModel& model_;
  CalibrationSource source_;
  std::vector<ShapeRequest> shapes_;
  bool single_;
  std::vector<File> files_;
  int64_t size_ = 0;
};

}  // namespace pippin
