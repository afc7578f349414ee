#include "diagnose/verify.h"

#include <algorithm>

#include "base/require.h"
#include "driver/run.h"
#include "driver/simulator.h"
#include "driver/without_fp16.h"
#include "eval/random_streams.h"
#include "runtime/session.h"

namespace pippin {
namespace {

// Pairs by name, or by position for a foreign package that spells its source's names
// differently.
std::vector<size_t> match_by_name(std::span<const NamedValue> wanted,
                                  std::span<const NamedValue> offered, std::string_view role) {
  require(wanted.size() == offered.size(), "one model has {} and the other {}",
          count_of(std::ssize(wanted), role), offered.size());
  std::vector<size_t> order;
  for (const NamedValue& value : wanted) {
    const auto found = std::find_if(offered.begin(), offered.end(), [&](const NamedValue& other) {
      return other.name == value.name;
    });
    order.push_back(found - offered.begin());
  }
  if (std::find(order.begin(), order.end(), offered.size()) != order.end()) {
    for (size_t i = 0; i < order.size(); ++i) order[i] = i;
  }
  return order;
}

SessionOptions cpu_session(const VerifyOptions& options) {
  SessionOptions session;
  session.function = options.function;
  session.threads = options.threads;
  session.backends = {};
  return session;
}

// What `reference` gives for the inputs of `function`, in the order of that function's outputs.
Tensors reference_outputs(const Program& reference, const Function& function, const Tensors& inputs,
                          const VerifyOptions& options, Notes& notes) {
  Session session(reference, cpu_session(options));
  const Function& own = session.function();
  NamedTensors given;
  for (const size_t index : match_by_name(own.inputs(), function.inputs(), "input")) {
    given.push_back({own.inputs()[given.size()].name, inputs[index]});
  }
  const Tensors& results = session.run(conform_inputs(own, given, notes));
  Tensors outputs;
  for (const size_t index : match_by_name(function.outputs(), own.outputs(), "output")) {
    outputs.push_back(results[index]);
  }
  return outputs;
}

Program own_reference(const LoadedModel& model, Verification& report) {
  if (model.format != Format::kCoreMl) {
    report.reference = model.is_source() ? "the source on the CPU" : "its own graph on the CPU";
    return runnable(model);
  }
  report.reference = "the same package with nothing rounded to fp16";
  report.notes.push_back(make_note(
      "no-source", "this measures only what fp16 loses; ⟦against=SOURCE⟧ checks the rest"));
  Model wide = model.model().clone();
  for (Function& function : wide.functions) function.graph = without_fp16(function.graph);
  return Program(std::move(wide));
}

Program subject_program(const Compilation& compilation, Verification& report) {
  const LoadedModel& model = compilation.source();
  if (!model.is_source()) {
    report.subject = model.package ? "the package (simulated)" : "the program (simulated)";
    return model.program;
  }
  const PrecisionMode precision = compilation.request().options.precision;
  report.subject = precision == PrecisionMode::kAuto
                       ? "the Core ML form (simulated)"
                       : format_text("the {} Core ML form (simulated)", precision);
  append(report.notes, compilation.program().notes);
  return compilation.program().program;
}

void note_cpu_work(const Session& session, Notes& notes) {
  append(notes, describe_fallbacks(session));
  const std::vector<Placement>& placements = session.placements();
  if (std::ranges::count(placements, Backend::kCpu, &Placement::ran_on) == std::ssize(placements)) {
    notes.push_back(
        make_note("no-core-ml", "everything ran on the CPU, so no Core ML was checked"));
  }
}

void find_failing_layer(const Compilation& compilation, const Function& function,
                        const Tensors& inputs, const VerifyOptions& options, Verification& report) {
  const LoadedModel& model = compilation.source();
  if (model.format == Format::kProgram) {
    report.notes.push_back(make_note(
        "no-source", "to find the layer at fault, verify the source model on these inputs"));
    return;
  }
  const LayerErrors layers =
      measure_layers(model, function, inputs,
                     model.package ? CompileOptions() : compilation.program().precision.options,
                     options.min_psnr, options.threads);
  if (const LayerError* layer = first_failing(layers)) report.first_failing_layer = *layer;
}

}  // namespace

bool Verification::ok() const {
  return std::all_of(outputs.begin(), outputs.end(), [](const Comparison& c) { return c.ok(); });
}

Verification verify(const Compilation& compilation, const LoadedModel* against,
                    const VerifyOptions& options) {
  const LoadedModel& model = compilation.source();
  const eval::FixedNoise noise;
  const Function& function = model.function(options.function);
  Verification report;
  std::vector<TestCase> cases = function.test_cases;
  if (options.inputs) cases = {{*options.inputs, {}}};
  const bool replay = !options.inputs && !cases.empty() && !against;
  if (cases.empty()) {
    cases.emplace_back().inputs = about_file(model.path, [&] {
      return seeded_inputs(model, function, compilation.request().options.shapes, report.notes);
    });
  }
  if (replay) {
    report.reference = count_of(std::ssize(cases), "bundled case");
  } else {
    const Program reference =
        against ? runnable_like(*against, model) : own_reference(model, report);
    if (against) report.reference = printable(against->path) + " on the CPU";
    about_file(against ? against->path : model.path, [&] {
      for (TestCase& test : cases) {
        test.outputs = reference_outputs(reference, function, test.inputs, options, report.notes);
      }
    });
  }

  const Program subject = subject_program(compilation, report);
  about_file(model.path, [&] {
    Session session(subject, simulated_session(options.function, options.threads));
    bool searched = false;
    for (size_t i = 0; i < cases.size(); ++i) {
      session.reset_state();
      const Tensors& actual = session.run(cases[i].inputs);
      require(actual.size() == cases[i].outputs.size(), "bundled case {} has {}, not {}", i + 1,
              count_of(std::ssize(cases[i].outputs), "output"), actual.size());
      for (size_t k = 0; k < actual.size(); ++k) {
        std::string name = function.outputs()[k].name;
        if (cases.size() > 1) name += format_text(" (case {})", i + 1);
        report.outputs.push_back(compare(name, actual[k], cases[i].outputs[k], options.min_psnr));
      }
      if (!report.ok() && !searched) {
        searched = true;
        find_failing_layer(compilation, function, cases[i].inputs, options, report);
      }
    }
    if (!model.package) note_cpu_work(session, report.notes);
  });
  for (const Comparison& output : report.outputs) {
    if (output.peak > 0 || options.inputs || replay) continue;
    report.notes.push_back(
        make_note("constant-output", format_text("output {} is all zero on random inputs, which "
                                                 "proves little; pass real ones with ⟦inputs⟧",
                                                 quote(output.name))));
  }
  return report;
}

}  // namespace pippin
