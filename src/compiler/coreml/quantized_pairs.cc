#include "compiler/coreml/quantized_pairs.h"

#include <algorithm>

#include "compiler/coreml/op_kinds.h"
#include "ir/builder.h"
#include "ir/ops/matmul.h"
#include "ir/ops/quantize.h"
#include "ir/ops/reduce.h"
#include "ir/ops/window.h"

namespace pippin::coreml {
namespace {

Value before_reshapes(Value value) {
  while (value.producer().as<Reshape>()) value = value.producer().input(0);
  return value;
}

// Whether a scale is worked out from the extremes of `x` and from constants alone.
bool follows_range(Value scale, Value x) {
  constexpr size_t kMostNodes = 64;
  bool has_extreme = false;
  Values pending = {scale};
  for (size_t i = 0; i < pending.size(); ++i) {
    const Node node = pending[i].producer();
    if (pending[i].constant()) continue;
    if (is_kind<Reduce>(node, {ReduceKind::kMin, ReduceKind::kMax})) {
      Value source = before_reshapes(node.input(0));
      if (source != x && is_kind<Unary>(source.producer(), {UnaryKind::kAbs})) {
        source = before_reshapes(source.producer().input(0));
      }
      if (source != x) return false;
      has_extreme = true;
    } else if (is_any<Unary, Binary, Select, Cast, Reshape>(node) && i < kMostNodes) {
      pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
    } else {
      return false;
    }
  }
  return has_extreme;
}

class PairFinder {
 public:
  PairFinder(const Graph& graph, const std::vector<NodePrecision>& precision, mil::Opset opset)
      : graph_(graph),
        precision_(precision),
        opset_(opset),
        readers_(graph.value_count()),
        pairings_(graph.nodes().size()) {
    for (const Node node : graph.nodes()) {
      for (const Value input : node.inputs()) readers_[input.id()].push_back(node);
    }
  }

  std::vector<Pairing> find() {
    for (const Node node : graph_.nodes()) {
      if (!node.as<Quantize>() || size_of(node.result().dtype()) != 1) continue;
      const std::vector<Node> members = members_of(node);
      if (members.empty()) continue;
      const Pairing pairing = choose(members);
      for (const Node member : members) pairings_[member.id()] = pairing;
    }
    mark_unused();
    return std::move(pairings_);
  }

 private:
  bool is_output(Value value) const { return value.use_count() > std::ssize(readers_[value.id()]); }

  // The quantize, then all that its codes reach. Nothing if the codes themselves matter anywhere.
  std::vector<Node> members_of(Node quantize) const {
    std::vector<Node> members = {quantize};
    for (size_t i = 0; i < members.size(); ++i) {
      if (members[i].as<Dequantize>()) continue;
      const Value codes = members[i].result();
      if (is_output(codes)) return {};
      for (const Node reader : readers_[codes.id()]) {
        const auto* op = reader.as<Dequantize>();
        const bool goes_on = op ? op->block.empty() && reader.input(2) != codes
                                : is_any<Reshape, Transpose, Slice>(reader);
        if (!goes_on) return {};
        members.push_back(reader);
      }
    }
    return members;
  }

  Pairing choose(const std::vector<Node>& members) const {
    const Node quantize = members[0];
    const auto all_ends = [&](const auto& holds) {
      return std::ranges::all_of(members,
                                 [&](Node node) { return !node.as<Dequantize>() || holds(node); });
    };
    const auto [x, scale, zero] = quantize.inputs<3>();
    if (!scale.constant()) {
      const bool skips = follows_range(scale, before_reshapes(x)) && all_ends([&](Node end) {
                           return undoes(end, quantize) && feeds_only_fp16_layers(end.result());
                         });
      return skips ? Pairing::kSkipped : Pairing::kNone;
    }
    if (opset_ < mil::Opset::kCoreML7) return Pairing::kNone;
    const double middle = zero.dtype() == DType::kU8 ? 128 : -128;
    const auto has_middle = [&](Node node) { return uniform_value(node.input(2)) == middle; };
    return has_middle(quantize) && all_ends(has_middle) ? Pairing::kRecentred : Pairing::kBytes;
  }

  // Whether the two have one scale and one zero point, each still beside the same elements.
  static bool undoes(Node dequantize, Node quantize) {
    const bool is_direct = dequantize.input(0) == quantize.result();
    return std::ranges::all_of(Ints{1, 2}, [&](int64_t index) {
      const Value a = dequantize.inputs()[index], b = quantize.inputs()[index];
      if (a.shape().element_count() != 1) return is_direct && a == b;
      return before_reshapes(a) == before_reshapes(b);
    });
  }

  bool feeds_only_fp16_layers(Value value) const {
    return !is_output(value) && std::ranges::all_of(readers_[value.id()], [&](Node reader) {
      return is_any<Linear, MatMul, Conv, ConvTranspose>(reader) &&
             precision_[reader.id()].float_type == DType::kF16;
    });
  }

  void mark_unused() {
    for (size_t id = graph_.nodes().size(); id-- > 0;) {
      const Node node = graph_.nodes()[id];
      if (node.result_count() != 1 || pairings_[id] == Pairing::kSkipped) continue;
      const Value value = node.result();
      const auto ignores = [&](Node reader) {
        const Pairing pairing = pairings_[reader.id()];
        return pairing == Pairing::kUnused ||
               (pairing == Pairing::kSkipped && reader.input(0) != value);
      };
      if (!is_output(value) && std::ranges::all_of(readers_[value.id()], ignores)) {
        pairings_[id] = Pairing::kUnused;
      }
    }
  }

  const Graph& graph_;
  const std::vector<NodePrecision>& precision_;
  mil::Opset opset_;
  std::vector<std::vector<Node>> readers_;  // By value id, once for each use.
  std::vector<Pairing> pairings_;
};

}  // namespace

std::vector<Pairing> find_pairings(const Graph& graph, const std::vector<NodePrecision>& precision,
                                   mil::Opset opset) {
  return PairFinder(graph, precision, opset).find();
}

}  // namespace pippin::coreml
