// Non-maximum suppression, whose results MIL pads to a fixed number of boxes.
#include "ir/ops/suppress.h"

#include <cmath>

#include "frontends/coreml/call.h"
#include "ir/compose/layers.h"
#include "ir/compose/shapes.h"
#include "ir/ops/core.h"
#include "ir/ops/index.h"

namespace pippin::coreml {
namespace {

// Whether each position along `axis` holds the first largest element.
Term is_best(Builder& b, Value x, int axis) {
  const Term best{b, b.add(ArgReduce{.axis = axis, .keep_dims = true}, x)};
  return best.apply(BinaryKind::kEqual, along_axis(b, b.add(Iota{x.dim(axis)}), axis, x.rank()));
}

// Which of boxes [n,B,4] survive, as bool[n,B]. Each box has only its best class, and the best
// box is kept whatever its score.
Term survivors(Call& call, Builder& b, Value boxes, Value scores, Term best, double min_score) {
  const Term centres{b, slice_axis(b, boxes, 2, {0, 2})};
  const Term halves = Term{b, slice_axis(b, boxes, 2, {2, 2})} * 0.5;
  const Value corners = b.add(Concat{2}, Values{centres - halves, centres + halves});
  const Value by_class =
      call.flag("per_class_suppression")
          ? swap_axes(b, is_best(b, scores, 2).select(scores, best.number(-INFINITY)), 1, 2)
          : unsqueeze(b, best, {1});
  const Value kept = b.add(NonMaxSuppression{b.fresh_dim()},
                           {corners, by_class, b.dim(call.integer("max_boxes")),
                            best.number(call.number("iou_threshold")), best.number(min_score)});
  const Value places = slice_axis(b, kept, 1, {0, 2, 2});  // The image and the box.
  return {b, b.add(ScatterNd{},
                   Values{is_best(b, best, 1), places, b.full({kept.dim(0)}, 1, DType::kBool)})};
}

void import_suppression(Call& call, Builder& b) {
  // CoreML7 moved the boxes to the last axis, and dropped the score threshold and the count.
  const bool boxes_last = call.since(mil::Opset::kCoreML7);
  const auto arranged = [&](Value x) { return boxes_last ? swap_axes(b, x, 1, 2) : x; };
  const Value boxes = arranged(call.input("boxes")), scores = arranged(call.input("scores"));
  require(boxes.rank() == 3 && scores.rank() == 3 && boxes.dim(2) == 4,
          "it needs four numbers for each box, and scores of rank 3");
  const Value wide_scores = b.cast(scores, DType::kF32);
  const Term best{b, reduce(b, ReduceKind::kMax, wide_scores, {2}, false)};
  const Term kept = survivors(call, b, b.cast(boxes, DType::kF32), wide_scores, best,
                              boxes_last ? -INFINITY : call.number("score_threshold"));

  const Dim limit = call.integer("max_boxes"), count = min(limit, boxes.dim(1));
  const Value order = b.add_results(TopK{count, 1}, {kept.select(best, best.number(-INFINITY))})[1];
  const Term valid{b, b.add(GatherElements{1}, kept.value, order)};
  const auto padded = [&](Value rows, double filler) {
    const Value fill = b.scalar(filler, rows.dtype());
    const Term mask{b, rows.rank() == 3 ? unsqueeze(b, valid, {2}) : valid};
    const Shape none(rows.rank(), Dim(0));
    return pad(b, mask.select(rows, fill), none, none.with(1, limit - count), PadMode::kConstant,
               fill);
  };
  for (const Value x : {boxes, scores}) {
    call.bind(arranged(padded(b.add(GatherNd{1}, x, unsqueeze(b, order, {2})), 0)));
  }
  call.bind(padded(b.cast(order, DType::kI32), -1));
  if (!boxes_last) call.bind(reduce(b, ReduceKind::kSum, valid.cast(DType::kI32), {1}, false));
}

}  // namespace

void add_suppression_importers(ImporterTable& table) {
  table.add("non_maximum_suppression", import_suppression);
}

}  // namespace pippin::coreml
