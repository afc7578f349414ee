#include "cli/flags.h"

#include <cmath>
#include <cstdlib>

#include "analysis/simulator.h"
#include "base/require.h"
#include "compiler/shapes.h"
#include "io/labels.h"
#include "io/text.h"
#include "mil/opset.h"

namespace pippin::cli {
namespace {

std::vector<std::string> split_commas(std::string_view text) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    items.emplace_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return items;
}

std::set<std::string> name_set(const std::vector<std::string>& lists) {
  std::set<std::string> names;
  for (const std::string& list : lists) {
    for (const std::string& name : split_commas(list)) names.insert(name);
  }
  return names;
}

template <NamedEnum E>
E parse_choice(std::string_view flag, std::string_view text) {
  const std::optional<E> value = parse_enum<E>(text);
  require(value.has_value(), "{} {} is not one of {}", flag, quote(text), join(enum_names(E{})));
  return *value;
}

std::vector<Backend> parse_backends(std::string_view text) {
  std::vector<Backend> backends;
  for (const std::string& name : split_commas(text)) {
    backends.push_back(parse_choice<Backend>("--backend", name));
  }
  return backends;
}

std::vector<float> parse_floats(std::string_view flag, std::string_view text) {
  std::vector<float> values;
  for (const std::string& item : split_commas(text)) {
    char* end = nullptr;
    values.push_back(std::strtof(item.c_str(), &end));
    require(!item.empty() && *end == '\0' && std::isfinite(values.back()),
            "{} {}: expected one number, or three with commas between", flag, quote(text));
  }
  return values;
}

}  // namespace

void print_notes(const Notes& notes) {
  for (const std::string& note : notes) {
    fmt::print(stderr, "{}{}\n", note.starts_with("warning") ? "" : "note: ", note);
  }
}

std::vector<std::string> read_labels(const std::string& path) {
  return about_file(path, [&] { return parse_labels(Bytes::map_file(path).view()); });
}

void declare_threads(Options options, int& threads) {
  options.add({"--threads", "N", "CPU threads (default: every core)"}, threads);
}

void ModelFlags::declare(Options options, const std::string& names) {
  options.add({names, "MODEL", "The model", true}, path);
  options.add({"--function", "NAME", "Which function, if the model has several"}, function);
  options.flag("--json", "Print the result as JSON", json);
}

LoadedModel ModelFlags::load() const {
  LoadedModel loaded = load_model(path);
  print_notes(loaded.model().notes);
  return loaded;
}

void CompileFlags::declare(Options options) {
  options = options.under("Compiling");
  options.add({"--backend", "LIST", "In order of preference (default: coreml,cpu)"}, backends);
  options.add({"--min-os", "OS", "ios15 to ios26, or macos12 to macos26 (default: ios17)"}, min_os);
  options.add({"--precision", "TYPE", "auto (default): fp16 where it is safe; fp16, fp32 or mixed"},
              precision);
  options.add({"--fp32-layers", "LIST", "Keep these source layers in fp32"}, fp32_layers);
  options.add({"--shape", "NAME=SIZES", "x=1x3x640x640; repeat for several, 1x1..512 for a range"},
              shapes);
  options.add({"--cpu-ops", "LIST", "Keep these op types on the CPU"}, cpu_ops);
  options.add({"--cpu-nodes", "LIST", "Keep these source layers on the CPU"}, cpu_nodes);
  options.flag("--require-full", "Make any fallback to the CPU an error", require_full);
  options.flag("--keep-small-partitions", "Delegate even parts too small to pay for their copies",
               keep_small_partitions);
}

CompileRequest CompileFlags::resolve(const Function& function) const {
  CompileRequest request{.options = for_check().compile, .names_target = !min_os.empty()};
  request.options.shapes = parse_shapes(shapes, function);
  return request;
}

CheckOptions CompileFlags::for_check() const {
  CompileOptions options;
  if (!backends.empty()) options.backends = parse_backends(backends);
  if (!min_os.empty()) options.opset = mil::parse_min_os(min_os);
  options.precision = parse_choice<PrecisionMode>("--precision", precision);
  options.fp32_layers = name_set(fp32_layers);
  for (const std::string& text : shapes) options.shapes.push_back(parse_shape_request(text));
  options.cpu_ops = name_set(cpu_ops);
  options.cpu_nodes = name_set(cpu_nodes);
  options.require_full = require_full;
  options.keep_small_partitions = keep_small_partitions;
  return {.compile = options, .check_os = !min_os.empty()};
}

void InputFlags::declare(Options options) {
  options = options.under("Inputs");
  options.add({"-i,--input", "IN", "inputs.npz, or [NAME=]FILE for a .npy, PNG or JPEG"}, files);
  options.add({"--mean", "M[,M,M]", "A picture becomes (pixel - mean) / std, pixels being 0..255"},
              mean);
  options.add({"--std", "S[,S,S]", "Below 1, it and the mean are taken for pixels of 0..1"}, std);
  options.flag("--bgr", "Order a picture's channels blue, green, red", bgr);
}

PictureOptions InputFlags::picture() const {
  PictureOptions options{.bgr = bgr};
  if (!mean.empty()) options.mean = parse_floats("--mean", mean);
  if (!std.empty()) options.std = parse_floats("--std", std);
  return options;
}

std::optional<Tensors> InputFlags::read(const LoadedModel& loaded, const Function& function,
                                        const std::vector<ShapeRequest>& shapes) const {
  if (files.empty()) return std::nullopt;
  const InputFiles sources{files, picture(), shapes};
  Notes notes;
  Tensors inputs = about_file(
      loaded.path, [&] { return read_inputs(loaded.model(), function, sources, notes); });
  print_notes(notes);
  return inputs;
}

void AppFlags::declare(Options to) {
  to = to.under("For a package");
  to.add({"--image", "NAME", "This input takes a picture; --mean, --std and --bgr are built in"},
         options.images);
  to.add({"--labels", "FILE", "Make it a classifier of the classes in this file"}, labels);
  to.add({"--weights", "FORMAT", "int8, int4 or palette4; refused below --min-psnr"}, weights);
  to.add({"--author", "TEXT", "Shown in Xcode, as are the next three"}, options.author);
  to.add({"--description", "TEXT", "What the model does"}, options.description);
  to.add({"--license", "TEXT", "The terms of its use"}, options.license);
  to.add({"--model-version", "TEXT", "Its version"}, options.version);
}

AppOptions AppFlags::resolve(const InputFlags& inputs) const {
  AppOptions app = options;
  if (!weights.empty()) app.weights = parse_choice<coreml::WeightFormat>("--weights", weights);
  if (!labels.empty()) app.labels = read_labels(labels);

  const bool describes_picture = !inputs.mean.empty() || !inputs.std.empty() || inputs.bgr;
  require(!describes_picture || !app.images.empty() || !inputs.files.empty(),
          "--mean, --std and --bgr describe a picture\n  help: name the input that takes it with "
          "--image");
  if (app.images.empty()) return app;
  Notes notes;
  app.picture = inputs.picture();
  rescale_unit_statistics(app.picture, notes);
  print_notes(notes);
  return app;
}

void SessionFlags::declare(Options options) {
  declare_threads(options, threads);
  options.flag("--simulate", "Run the Core ML parts in Pippin's simulator", simulate);
  options.flag("--strict", "Fail if a part cannot run on the back end it was compiled for", strict);
  options.flag("--self-check", "First drop any delegate that gets the bundled case wrong",
               self_check);
}

Session SessionFlags::open(const LoadedModel& loaded, const ModelFlags& model,
                           const CompileFlags& compile, const Tensors& inputs) const {
  SessionOptions options;
  options.function = model.function;
  options.threads = threads;
  options.strict = strict;
  options.self_check = self_check;
  if (!compile.backends.empty()) options.backends = parse_backends(compile.backends);
  if (simulate) options.delegates.insert(options.delegates.begin(), make_coreml_simulator(threads));
  if (!loaded.is_source() || (compile.backends.empty() && !simulate)) {
    return Session(runnable(loaded), options);
  }
  const Function& function = loaded.function(model.function);
  CompileRequest request = compile.resolve(function);
  CompileOptions& target = request.options;
  if (target.backends == std::vector{Backend::kCpu}) return Session(runnable(loaded), options);
  if (target.shapes.empty()) target.shapes = shapes_of(function, inputs);
  if (&function == &loaded.function("")) request.samples = {inputs};
  request.threads = threads;
  const BuiltProgram built = build_program(loaded, request);
  print_notes(built.notes);
  return Session(built.program, options);
}

}  // namespace pippin::cli
