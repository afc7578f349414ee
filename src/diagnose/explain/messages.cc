#include "diagnose/explain/messages.h"

#include <algorithm>
#include <cctype>

#include "ir/ops/layout.h"
#include "ir/ops/matmul.h"
#include "ir/ops/window.h"

namespace pippin {
namespace {

// The product of the numbers in the first parentheses after `label`; negative if one is.
double product_after(std::string_view text, std::string_view label) {
  text.remove_prefix(std::min(text.find('(', text.find(label)), text.size()));
  double product = 1, number = -1;
  for (const char c : text.substr(0, text.find(')') + 1)) {
    if (c == '-') return -1;
    if (std::isdigit(static_cast<unsigned char>(c))) {
      number = std::max(number, 0.0) * 10 + (c - '0');
    } else if (number >= 0) {
      product *= number;
      number = -1;
    }
  }
  return product;
}

bool element_counts_differ(std::string_view text) {
  return product_after(text, "static output shape") != product_after(text, "inferred shape");
}

// The importer has clamped the bounds, so an open or overlong end is one that reaches the last
// element of an axis.
bool slices_to_the_end(Node node) {
  const Slice* slice = node.as<Slice>();
  for (int axis = 0; slice && axis < slice->sizes.rank(); ++axis) {
    const Dim &size = node.input(0).dim(axis), &count = slice->sizes[axis];
    const int64_t step = slice->steps[axis];
    if (step == 1 && count == size) continue;
    if (step < 0 || !provably_less(slice->starts[axis] + count * step, size)) return true;
  }
  return false;
}

bool has_high_rank(Node node) { return node.result_count() > 0 && node.result().rank() > 5; }
bool is_convolution(Node node) { return node.as<Conv>() || node.as<ConvTranspose>(); }
bool is_padding(Node node) { return node.as<Pad>() && node.as<Pad>()->mode != PadMode::kConstant; }
bool is_integer_product(Node node) {
  return node.as<MatMul>() && is_integer(node.result().dtype());
}

constexpr KnownMessage simulator_noise(std::string_view pattern, std::string_view meaning) {
  return {.pattern = pattern,
          .role = LogRole::kNoise,
          .meaning = meaning,
          .source = "pytorch/executorch#6663"};
}

constexpr std::string_view kNoMpsGraph =
    "the simulator has no MPSGraph engine, so Core ML moves on to another; this is not the cause";

constexpr KnownMessage kMessages[] = {
    {.pattern = "<class 'dict'> is not supported",
     .id = "structured-io",
     .meaning = "the model takes or returns a dict, and the exporter handles only flat tensors",
     .fix = "return a tuple; Pippin flattens nested inputs and outputs itself and keeps the keys",
     .source = "pytorch/executorch#6663"},
    {.pattern = "invalid values in end_ids",
     .id = "slice-end-out-of-range",
     .meaning = "a slice most likely ends outside its axis: exporters write the open end of "
                "x[:, 1:] as the largest integer, which PyTorch clamps and Core ML rejects",
     .fix = "clamp the bound or set its mask; `pippin compile` on the model repairs it",
     .source = "pytorch/executorch#6663",
     .suspects = slices_to_the_end},
    {.pattern = "failed to build the model execution plan*error code: -14",
     .id = "int-linear",
     .meaning = "Core ML could not plan the model; one known cause is `linear` on int32",
     .fix = "use matmul, as `pippin compile` does; `pippin check` looks for other causes",
     .source = "pytorch/executorch#11691",
     .suspects = is_integer_product},
    {.pattern = "failed to build the model execution plan",
     .role = LogRole::kConsequence,
     .meaning = "this follows from an earlier line; the cause is there",
     .source = "pytorch/executorch#6663"},
    simulator_noise("mpsgraph backend validation on incompatible os", kNoMpsGraph),
    simulator_noise("espresso compiled without mpsgraph engine", kNoMpsGraph),
    simulator_noise("failed to get the home directory when checking model path",
                    "the simulator logs this for models that load; it is not the cause"),
    {.pattern = "static output shape*and inferred shape*have different ranks",
     .applies = element_counts_differ,
     .id = "stale-output-shape",
     .meaning = "the two shapes hold different numbers of elements, so rank is not the fault: the "
                "model declares an output shape that is true at only one input size",
     .fix = "run it at that size, or remove the declared shape; Pippin infers shapes itself",
     .source = "FastFaceSwap#5"},
    {.pattern = "static output shape*and inferred shape*have different ranks",
     .meaning = "the two shapes hold the same elements and differ only in rank; Core ML's older "
                "NeuralNetwork format can pad a result with leading ones",
     .fix = "use the ML Program format, the only one that Pippin writes",
     .source = "apple/coremltools#1942"},
    {.pattern = "number of partitions supported by coreml: 1",
     .role = LogRole::kNoise,
     .meaning = "Core ML got one partition, so the graph is not fragmented"},
    {.pattern = "number of partitions supported by coreml: 0",
     .role = LogRole::kSlow,
     .meaning = "Core ML got no part of the graph, which all runs on the CPU",
     .fix = "`pippin check` says what Core ML cannot take"},
    {.pattern = "number of partitions supported by coreml:",
     .role = LogRole::kSlow,
     .id = "partition-fragmentation",
     .meaning = "unsupported ops cut the graph into pieces, and copying between the CPU and Core "
                "ML eats the gain",
     .fix = "`pippin compile` rewrites such ops first, and names the op behind each cut left",
     .source = "FastFaceSwap#5"},
    {.pattern = "unknown type name 'mpsgraphexecutableserializationdescriptor'",
     .id = "mps-sdk-version",
     .meaning = "the SDK is older than the MPSGraph classes that the code uses",
     .fix = "build with Xcode 15 or newer",
     .source = "pytorch/executorch#1020"},
    {.pattern = "_mtl_device != nil",
     .id = "mps-no-device",
     .meaning = "the MPS back end found no usable GPU, as on the simulator, hosted CI machines and "
                "some Intel Macs",
     .fix = "run on a device, or fall back to the CPU",
     .source = "pytorch/executorch#1020"},
    {.pattern = "tests must be run on a concrete device",
     .meaning = "xcodebuild matched several destinations and took a placeholder",
     .fix = "name one by its id, as in -destination 'id=...'",
     .source = "pytorch/executorch#1020"},
    {.pattern = "error in declaring network",
     .id = "rank-above-5",
     .meaning = "Core ML refused the network; known causes are a tensor above rank 5 and a weight "
                "of 2 GiB",
     .fix = "`pippin check` tells which; `pippin compile` merges axes down to rank 5",
     .source = "microsoft/onnxruntime#14212, apple/coremltools#1807",
     .suspects = has_high_rank},
    {.pattern = "only supports tensors with rank <= 5",
     .id = "rank-above-5",
     .meaning = "a layer makes a tensor above rank 5, as window attention does",
     .fix = "`pippin compile` merges the axes that move together",
     .suspects = has_high_rank},
    {.pattern = "required param '*' is missing",
     .id = "optional-param-required",
     .meaning = "the converter left out a parameter that has a default, and Core ML demands it",
     .fix = "`pippin compile` writes every parameter out",
     .source = "apple/coremltools#2127",
     .suspects = is_convolution},
    {.pattern = "unknown opset 'coreml",
     .id = "opset-newer-than-os",
     .meaning = "the model was converted for a newer OS than this device has",
     .fix = "compile it with ⟦min_os⟧ set to the oldest OS that you support",
     .source = "apple/coremltools#2283"},
    {.pattern = "must have the same data type",
     .id = "operand-types",
     .meaning = "an op mixes element types, such as an fp16 tensor and an fp32 scalar",
     .fix = "cast the operands to one type; Pippin's importers do so"},
    {.pattern = "only supports constant mode",
     .id = "pad-mode-limits",
     .meaning = "reflect or replicate padding is applied to more than two axes",
     .fix = "`pippin compile` builds it from slices, reverse and concat",
     .source = "apple/coremltools#2576",
     .suspects = is_padding},
};

}  // namespace

EnumNames enum_names(LogRole) {
  static constexpr std::string_view kNames[] = {"fatal", "consequence", "slow", "noise"};
  return kNames;
}

std::span<const KnownMessage> known_messages() { return kMessages; }

}  // namespace pippin
