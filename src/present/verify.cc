#include "diagnose/verify.h"
#include "present/presenter.h"
#include "present/table.h"

namespace pippin {
namespace {

std::string describe_failing_layer(const Verification& verification) {
  if (!verification.first_failing_layer) return "";
  return format_text(
      "  first fault: {}\n  help: compile the source with ⟦example_inputs⟧ and the default "
      "precision, "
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

std::string Presenter::text(const Verification& verification) const {
  Table table{{"output", "type", "max error", "PSNR", ""}};
  for (const Comparison& output : verification.outputs) {
    table.push_back(
        {output.name, output.type, format_text("{:.3g}", output.max_error),
         output.psnr_db == kExactPsnr ? "exact" : format_text("{:.1f} dB", output.psnr_db),
         output.ok() ? "ok" : "FAILED: " + output.problem});
  }
  return format_text("{}{}: {} {} {}\n{}", format_table(table), verification.ok() ? "ok" : "FAILED",
                     verification.subject, verification.ok() ? "agrees with" : "differs from",
                     verification.reference, word(describe_failing_layer(verification)));
}

JsonValue Presenter::json(const Verification& verification) const {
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
  return {{"ok", verification.ok()},
          {"subject", verification.subject},
          {"reference", verification.reference},
          {"outputs", outputs},
          {"first_failing_layer", failing_layer_json(verification.first_failing_layer)},
          {"notes", json(verification.notes)}};
}

}  // namespace pippin
