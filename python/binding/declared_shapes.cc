// The shapes of an ONNX file's inputs and outputs in its own words, which the IR does not keep.
#include "binding.h"
#include "frontends/onnx/proto.h"
#include "io/zip.h"

namespace pippin::python {
namespace {

nb::list shapes_of(const std::vector<onnx::ValueInfo>& values) {
  nb::list shapes;
  for (const onnx::ValueInfo& value : values) {
    if (!value.shape) continue;
    nb::list shape;
    for (const onnx::DeclaredDim& dim : *value.shape) {
      if (dim.size > 0) {
        shape.append(*dim.size);
      } else if (dim.symbol.empty()) {
        shape.append(nb::none());
      } else {
        shape.append(to_python(dim.symbol));
      }
    }
    shapes.append(nb::make_tuple(to_python(value.name), shape));
  }
  return shapes;
}

nb::tuple declared_shapes(const Array& file) {
  const std::string_view bytes(static_cast<const char*>(file.data()), file.nbytes());
  const onnx::ModelProto model = is_zip(bytes) ? onnx::ModelProto() : onnx::parse_model(bytes);
  return nb::make_tuple(shapes_of(model.graph.inputs), shapes_of(model.graph.outputs));
}

}  // namespace

void bind_declared_shapes(nb::module_& module) { module.def("declared_shapes", declared_shapes); }

}  // namespace pippin::python
