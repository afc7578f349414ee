#include "analysis/load.h"

#include <filesystem>

#include "base/require.h"
#include "compiler/compile.h"
#include "frontends/coreml/import.h"
#include "frontends/onnx/import.h"
#include "frontends/torch/import.h"
#include "frontends/torch/pt2/example.h"
#include "io/npy.h"
#include "io/picture.h"
#include "io/stand_ins.h"
#include "io/zip.h"
#include "mil/package.h"

namespace pippin {
namespace {

constexpr std::string_view kFormats =
    "Pippin reads .onnx, .pt2, .pte, .mlpackage, .mlmodel and .pippin";

// Downloads that went wrong, and files of other tools.
void refuse_impostor(std::string_view bytes) {
  require(!bytes.empty(), "the file is empty\n  help: copy, download or export it again");
  refuse_stand_in(bytes);
  require(!is_npy(bytes) && !is_picture(bytes),
          "this is {}, not a model\n  help: name the model first, and pass inputs with -i",
          is_npy(bytes) ? "a NumPy array" : "a picture");

  struct Signature {
    size_t offset;
    std::string_view bytes;
    std::string_view kind;
  };
  static constexpr Signature kOthers[] = {
      {4, "TFL3", "a TensorFlow Lite model"},
      {4, "ORTM", "an ONNX Runtime .ort file"},
      {0, "GGUF", "a GGUF model"},
      {0, "\x89HDF", "an HDF5 (Keras) file"},
      {8, "{\"", "a safetensors file"},
      {0, "\x80\x02", "a Python pickle"},
      {0, "\x80\x04", "a Python pickle"},
      {0, "\x1F\x8B", "a gzip archive"},
      {0, "7767517", "an ncnn model"},
      {0, "{", "a JSON file"},
  };
  for (const auto& [offset, signature, kind] : kOthers) {
    require(bytes.size() < offset || !bytes.substr(offset).starts_with(signature),
            "this is {}\n  help: {}; export the model to one of those", kind, kFormats);
  }
}

Format detect_contents(const Bytes& contents) {
  const std::string_view bytes = contents.view();
  if (Program::has_signature(bytes)) return Format::kProgram;
  if (torch::is_executorch(bytes)) return Format::kExecuTorch;
  if (is_zip(bytes)) return Format::kTorchExport;
  refuse_impostor(bytes);
  return Format::kOnnx;  // It has no signature: its reader says if this is none.
}

Format detect_path(const std::string& path) {
  if (mil::is_coreml_model(path)) return Format::kCoreMl;
  std::error_code ignored;
  require(!std::filesystem::is_directory(path, ignored),
          "this folder is not a Core ML package: it has no Manifest.json\n  help: {}", kFormats);
  return detect_contents(Bytes::map_file(path));
}

Program import_contents(Format format, const Bytes& contents, const std::string& path) {
  switch (format) {
    case Format::kProgram: return Program::from_bytes(contents);
    case Format::kTorchExport: return Program(torch::import_exported_program(contents));
    case Format::kExecuTorch: return Program(torch::import_executorch(contents));
    default: return Program(onnx::import_model(contents, path));
  }
}

LoadedModel load_contents(Format format, const Bytes& contents, const std::string& name,
                          const std::string& path) {
  return {.path = name,
          .format = format,
          .program = import_contents(format, contents, path),
          .example = format == Format::kTorchExport ? torch::read_example(contents) : Tensors()};
}

}  // namespace

EnumNames enum_names(Format) {
  static constexpr std::string_view kNames[] = {"onnx", "pt2", "pte", "coreml", "pippin"};
  return kNames;
}

const Function& LoadedModel::function(std::string_view name) const {
  return model().functions[about_file(path, [&] { return program.function_index(name); })];
}

Format detect_format(const std::string& path) {
  return about_file(path, [&] { return detect_path(path); });
}

LoadedModel load_model(const std::string& path) {
  return about_file(path, [&]() -> LoadedModel {
    const Format format = detect_path(path);
    if (format != Format::kCoreMl) return load_contents(format, Bytes::map_file(path), path, path);
    mil::Package package = mil::read_package(path);
    Program program(coreml::import_package(package));
    return {path, format, std::move(program), std::move(package)};
  });
}

LoadedModel load_model(const Bytes& contents, const std::string& name) {
  return about_file(name, [&]() -> LoadedModel {
    return load_contents(detect_contents(contents), contents, name, "");
  });
}

Program runnable(const LoadedModel& loaded) {
  if (!loaded.is_source()) return loaded.program;
  CompileOptions options;
  options.backends = {Backend::kCpu};
  options.precision = PrecisionMode::kFp32;
  return about_file(loaded.path,
                    [&] { return compile_program(loaded.model().clone(), options).program; });
}

}  // namespace pippin
