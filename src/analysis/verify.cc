#include "analysis/verify.h"

#include <algorithm>

#include "analysis/driver.h"
#include "analysis/json.h"
#include "analysis/results.h"
#include "analysis/simulator.h"
#include "analysis/table.h"
#include "analysis/without_fp16.h"
#include "base/require.h"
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
  report.notes.emplace_back("this measures only what fp16 loses; --against SOURCE checks the rest");
  Model wide = model.model().clone();
  for (Function& function : wide.functions) function.graph = without_fp16(function.graph);
  return Program(std::move(wide));
}

// For a source model, `options.compile` gains the layers that the trial run keeps in fp32.
Program subject_program(const LoadedModel& model, const Function& function, const Tensors& inputs,
                        VerifyOptions& options, Verification& report) {
  if (!model.is_source()) {
    report.subject = model.package ? "the package (simulated)" : "the program (simulated)";
    return model.program;
  }
  const PrecisionMode precision = options.compile.precision;
  report.subject = precision == PrecisionMode::kAuto
                       ? "the Core ML form (simulated)"
                       : fmt::format("the {} Core ML form (simulated)", precision);
  if (options.compiled) return *options.compiled;
  CompileRequest request{
      .options = options.compile, .min_psnr = options.min_psnr, .threads = options.threads};
  if (options.inputs && &function == &model.function("")) request.samples = {inputs};
  if (request.options.shapes.empty()) request.options.shapes = shapes_of(function, inputs);
  const BuiltProgram built = build_program(model, request);
  report.notes.insert(report.notes.end(), built.notes.begin(), built.notes.end());
  options.compile = built.precision.options;
  return built.program;
}

void note_cpu_work(const Session& session, Notes& notes) {
  std::ranges::move(describe_fallbacks(session), std::back_inserter(notes));
  const std::vector<Placement>& placements = session.placements();
  if (std::ranges::count(placements, Backend::kCpu, &Placement::ran_on) == std::ssize(placements)) {
    notes.emplace_back("everything ran on the CPU, so no Core ML was checked");
  }
}

void find_failing_layer(const LoadedModel& model, const Function& function, const Tensors& inputs,
                        const VerifyOptions& options, Verification& report) {
  if (model.format == Format::kProgram) {
    report.notes.emplace_back(
        "to find the layer at fault, verify the source model on these inputs");
    return;
  }
  const LayerErrors layers =
      measure_layers(model, function, inputs, options.compile, options.min_psnr, options.threads);
  if (const LayerError* layer = first_failing(layers)) report.first_failing_layer = *layer;
}

std::string describe_failing_layer(const Verification& verification) {
  if (!verification.first_failing_layer) return "";
  return fmt::format(
      "  first fault: {}\n  help: compile the source with -i INPUTS and the default precision, "
      "which keeps such layers in fp32\n",
      *verification.first_failing_layer);
}

JsonValue failing_layer_json(const std::optional<LayerError>& layer) {
  if (!layer) return JsonValue();
  return {{"node", layer->source.name},       {"op_type", layer->source.op_type},
          {"overflows", layer->overflows()},  {"peak", layer->result.peak},
          {"psnr_db", layer->result.psnr_db}, {"non_finite", layer->result.non_finite}};
}

}  // namespace

bool Verification::ok() const {
  return std::all_of(outputs.begin(), outputs.end(), [](const Comparison& c) { return c.ok(); });
}

Verification verify_model(const LoadedModel& model, const LoadedModel* against,
                          VerifyOptions options) {
  const eval::FixedNoise noise;
  const Function& function = model.function(options.function);
  Verification report;
  std::vector<TestCase> cases = function.test_cases;
  if (options.inputs) cases = {{*options.inputs, {}}};
  const bool replay = !options.inputs && !cases.empty() && !against;
  if (cases.empty()) {
    cases.emplace_back().inputs = about_file(model.path, [&] {
      return seeded_inputs(model, function, options.compile.shapes, report.notes);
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

  const Program subject = subject_program(model, function, cases[0].inputs, options, report);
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
        if (cases.size() > 1) name += fmt::format(" (case {})", i + 1);
        report.outputs.push_back(compare(name, actual[k], cases[i].outputs[k], options.min_psnr));
      }
      if (!report.ok() && !searched) {
        searched = true;
        find_failing_layer(model, function, cases[i].inputs, options, report);
      }
    }
    if (!model.package) note_cpu_work(session, report.notes);
  });
  for (const Comparison& output : report.outputs) {
    if (output.peak > 0 || options.inputs || replay) continue;
    report.notes.push_back(fmt::format(
        "output {} is all zero on random inputs, which proves little; pass real ones with -i",
        quote(output.name)));
  }
  return report;
}

std::string to_string(const Verification& verification) {
  Table table{{"output", "type", "max error", "PSNR", ""}};
  for (const Comparison& output : verification.outputs) {
    table.push_back(
        {output.name, output.type, fmt::format("{:.3g}", output.max_error),
         output.psnr_db == kExactPsnr ? "exact" : fmt::format("{:.1f} dB", output.psnr_db),
         output.ok() ? "ok" : "FAILED: " + output.problem});
  }
  return fmt::format("{}{}: {} {} {}\n{}", format_table(table), verification.ok() ? "ok" : "FAILED",
                     verification.subject, verification.ok() ? "agrees with" : "differs from",
                     verification.reference, describe_failing_layer(verification));
}

std::string to_json(const Verification& verification) {
  JsonValue outputs = JsonValue::array();
  for (const Comparison& output : verification.outputs) {
    outputs.push({{"name", output.name},
                  {"type", output.type},
                  {"ok", output.ok()},
                  {"psnr_db", output.psnr_db},
                  {"max_error", output.max_error},
                  {"non_finite", output.non_finite},
                  {"problem", output.problem}});
  }
  return JsonValue{{"ok", verification.ok()},
                   {"subject", verification.subject},
                   {"reference", verification.reference},
                   {"outputs", outputs},
                   {"first_failing_layer", failing_layer_json(verification.first_failing_layer)},
                   {"notes", verification.notes}}
      .dump();
}

}  // namespace pippin
