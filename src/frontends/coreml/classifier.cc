#include "frontends/coreml/classifier.h"

#include "base/require.h"
#include "frontends/coreml/import.h"
#include "ir/ops/index.h"
#include "ir/ops/reduce.h"

namespace pippin::coreml {

Classification classify(Builder& b, Value scores, const Labels& labels, Model& model) {
  const Ints* numbers = std::get_if<Ints>(&labels);
  std::vector<std::string> lines;
  if (numbers) {
    for (const int64_t number : *numbers) lines.push_back(std::to_string(number));
  } else {
    for (const std::string& label : std::get<0>(labels)) lines.push_back(printable(label));
  }
  const int64_t count = std::ssize(lines);
  require(may_equal(scores.shape().element_count(), count), "there are {} for the scores {}",
          count_of(count, "label"), scores.type());
  model.metadata[std::string(kLabelsKey)] = join(lines, "\n");

  const Value probabilities = b.reshape(scores, {count});
  const Value best = b.add(ArgReduce{}, probabilities);
  if (!numbers) return {best, probabilities};
  return {b.add(Gather{}, b.constant(Tensor::of<int64_t>({count}, *numbers)), best), probabilities};
}

}  // namespace pippin::coreml
