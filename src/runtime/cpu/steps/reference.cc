#include "eval/evaluate.h"
#include "runtime/cpu/steps/copy.h"
#include "runtime/cpu/steps/rules.h"

namespace pippin::cpu {
namespace {

// Dense views as tensors, which are made again only if the memory has moved.
class TensorList {
 public:
  void add(Tensor constant) { add(View(), std::move(constant)); }
  void add(View view, Tensor tensor = {}) {
    views_.push_back(std::move(view));
    tensors_.push_back(std::move(tensor));
  }

  Tensors& in(const Frame& frame) {
    for (size_t i = 0; i < views_.size(); ++i) {
      const View& view = views_[i];
      const std::byte* address = frame.at<std::byte>(view.ref());
      if (view.defined() && !(tensors_[i].defined() && tensors_[i].stored_bytes() == address)) {
        tensors_[i] = Tensor::view(view.dtype, view.shape, address);
      }
    }
    return tensors_;
  }

 private:
  std::vector<View> views_;
  Tensors tensors_;
};

}  // namespace

void plan_reference(Planner& planner, Node node) {
  Step step{.kernel = "reference " + std::string(node.op().name())};
  TensorList inputs, outputs;
  for (const Value& value : node.inputs()) {
    if (value.constant()) {
      inputs.add(*value.constant());
      continue;
    }
    const View operand = converted(planner, planner.dense(value), value.dtype());
    step.use(operand);
    inputs.add(operand);
  }
  std::vector<View> results;
  for (const Value& value : node.results()) {
    results.push_back(planner.allocate(value.dtype(), sizes_of(value)));
    step.use(results.back());
    outputs.add(results.back());
  }
  step.run = [op = node.op(), inputs, outputs](const Frame& frame) mutable {
    eval::evaluate_into(op, inputs.in(frame), outputs.in(frame));
  };
  planner.add(std::move(step));
  for (const Value& value : node.results()) {
    planner.bind(value, converted(planner, results[value.index()], storage_type(value.dtype())));
  }
}

}  // namespace pippin::cpu
