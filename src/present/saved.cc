#include "driver/save.h"
#include "mil/opset.h"
#include "present/presenter.h"

namespace pippin {
namespace {

std::string describe_package(const Saved& saved) {
  return format_text("  Core ML  100% of the arithmetic: {}, for {} and later\n",
                     count_of(std::ssize(saved.partitions[0].nodes), "operation"),
                     mil::oldest_os(saved.precision.options.opset));
}

std::string describe_weights(const Saved::Weights& weights) {
  const coreml::Compression& compression = weights.compression;
  return format_text("  weights  {} as {}: {}, from {}\n  PSNR     {}\n",
                     count_of(compression.weights, "tensor"), weights.format,
                     byte_size(compression.bytes_after), byte_size(compression.bytes_before),
                     weights.trial);
}

JsonValue precision_json(const PrecisionReport& report) {
  const std::set<std::string>& layers = report.options.fp32_layers;
  return {{"fp16_share", report.fp16_share},
          {"fp32_layers", std::vector(layers.begin(), layers.end())},
          {"tried_on", report.trial ? JsonValue(report.trial->inputs) : JsonValue()},
          {"psnr_db", report.trial ? JsonValue(report.trial->worst.psnr_db) : JsonValue()}};
}

JsonValue weights_json(const Saved::Weights& weights) {
  return {{"count", weights.compression.weights},
          {"bytes_before", weights.compression.bytes_before},
          {"bytes_after", weights.compression.bytes_after},
          {"psnr_db", weights.trial.worst.psnr_db}};
}

}  // namespace

std::string Presenter::text(const Saved& saved) const {
  return format_text(
      "wrote {} ({})\n{}  {}\n{}", printable(saved.path), byte_size(saved.bytes),
      saved.form == Form::kPackage ? describe_package(saved) : word(to_string(saved.summary)),
      saved.precision, saved.weights ? describe_weights(*saved.weights) : "");
}

JsonValue Presenter::json(const Saved& saved) const {
  JsonValue partitions = JsonValue::array();
  for (const Partition& partition : saved.partitions) {
    partitions.push({{"backend", to_string(partition.backend)}, {"nodes", partition.nodes.size()}});
  }
  return {{"output", saved.path},
          {"bytes", saved.bytes},
          {"partitions", partitions},
          {"precision", precision_json(saved.precision)},
          {"weights", saved.weights ? weights_json(*saved.weights) : JsonValue()},
          {"notes", json(saved.notes)}};
}

}  // namespace pippin
