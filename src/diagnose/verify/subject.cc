#include "diagnose/verify/subject.h"

#include <algorithm>
#include <cmath>

#include "base/require.h"
#include "driver/trial/single_run.h"
#include "frontends/coreml/import.h"

namespace pippin {
namespace {

std::string compiled_name(PrecisionMode precision) {
  return precision == PrecisionMode::kAuto
             ? "the Core ML form (simulated)"
             : format_text("the {} Core ML form (simulated)", precision);
}

Subject compiled_package(const Compilation& compilation) {
  const BuiltPackage& built = compilation.package();
  const CompileRequest& request = compilation.request();
  const std::string& path = compilation.source().path;
  return {
      .model = {.path = path,
                .format = Format::kCoreMl,
                .program =
                    about_file(path, [&] { return ready_to_run(built.package, request.threads); }),
                .package = built.package},
      .name = compiled_name(request.options.precision),
      .form = Form::kPackage,
      .notes = built.notes,
      .options = built.precision.options,
      .simulate = [&request](Model model, const CompileOptions& options) {
        return ready_to_run(compile_package(std::move(model), options).package, request.threads);
      }};
}

Subject compiled_program(const Compilation& compilation) {
  const BuiltProgram& built = compilation.program();
  return {.model = {compilation.source().path, Format::kProgram, built.program},
          .name = compiled_name(compilation.request().options.precision),
          .form = Form::kProgram,
          .notes = built.notes,
          .options = built.precision.options,
          .simulate = [](Model model, const CompileOptions& options) {
            return compile_program(std::move(model), options).program;
          }};
}

Subject compiled_form(const Compilation& compilation, std::optional<Form> chosen) {
  const Form form = chosen ? *chosen : compilation.form();
  compilation.require_allowed(form);
  return form == Form::kPackage ? compiled_package(compilation) : compiled_program(compilation);
}

Subject file_as_it_is(const LoadedModel& model) {
  return {.model = model,
          .name = model.package ? "the package (simulated)" : "the program (simulated)",
          .form = model.package ? Form::kPackage : Form::kProgram};
}

// Undoes the normalisation and the layout that the package now sees to itself.
Tensor as_pixels(const Tensor& input, const PictureOptions& picture) {
  const PictureAxes axes = picture_axes(input.shape()).value();
  const Ints& shape = input.shape();
  const Ints strides = dense_strides(shape);
  const bool is_grey = axes.channels < 0;
  const Tensor pixels =
      strided_copy(
          input.cast(DType::kF32),
          {1, is_grey ? 1 : shape[axes.channels], shape[axes.height], shape[axes.width]},
          {0, is_grey ? 0 : strides[axes.channels], strides[axes.height], strides[axes.width]})
          .clone();
  const int64_t area = shape[axes.height] * shape[axes.width];
  for (int64_t at = 0; float& value : pixels.mutable_data<float>()) {
    const size_t channel = at++ / area;
    const float pixel = value * picture.std[channel % picture.std.size()] +
                        picture.mean[channel % picture.mean.size()];
    value = std::clamp(std::round(pixel), 0.0f, 255.0f);
  }
  return pixels;
}

}  // namespace

bool is_compiled_first(const LoadedModel& model, const CompileRequest& request,
                       const VerifyOptions& options) {
  return model.is_source() || options.recompiles || options.form || !request.app.is_empty() ||
         request.compression.weights;
}

Subject make_subject(const Compilation& compilation, const VerifyOptions& options) {
  const LoadedModel& model = compilation.source();
  Subject subject = is_compiled_first(model, compilation.request(), options)
                        ? compiled_form(compilation, options.form)
                        : file_as_it_is(model);
  subject.function_index = model.program.function_index(options.function);
  return subject;
}

Tensors as_subject_inputs(const Compilation& compilation, const Function& function,
                          Tensors inputs) {
  const AppOptions& app = compilation.request().app;
  const auto& metadata = compilation.source().model().metadata;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = function.inputs()[i].name;
    if (std::ranges::count(app.images, name) == 0 ||
        metadata.contains(std::string(coreml::kImageKeyPrefix) + name)) {
      continue;
    }
    require(picture_axes(inputs[i].shape()).has_value(),
            "input {} is {}, but as an image it takes one picture\n  help: pass a batch of one",
            quote(name), inputs[i]);
    inputs[i] = as_pixels(inputs[i], app.picture);
  }
  return inputs;
}

}  // namespace pippin
