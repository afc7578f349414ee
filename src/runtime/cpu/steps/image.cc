#include "runtime/cpu/steps/image.h"

namespace pippin::cpu {

ImageWindow::ImageWindow(Node node, const Window& window, const Ints& kernel) {
  const auto along = [&](int axis) {
    return WindowAxis{kernel[axis],
                      window.strides[axis],
                      kernel[axis] > 1 ? window.dilations[axis] : 1,
                      window.pads_before[axis].value(),
                      node.input(0).dim(axis + 2).value(),
                      node.result().dim(axis + 2).value()};
  };
  if (window.rank() == 2) y = along(0);
  x = along(window.rank() - 1);
}

View channels_last_view(Planner& planner, Value value) {
  const Ints order = channels_last(value.rank());
  const View view = planner.view(value);
  return (view.is_contiguous(1) ? view : planner.dense(value, order)).transposed(order);
}

View image_view(Planner& planner, Value value) {
  View view = channels_last_view(planner, value);
  if (view.rank() == 3) {
    view.shape.insert(view.shape.begin() + 1, 1);
    view.strides.insert(view.strides.begin() + 1, 0);
  }
  return view;
}

}  // namespace pippin::cpu
