#include "driver/judge/channels.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "compiler/coreml/precision/rules.h"
#include "driver/judge/lineage.h"
#include "driver/judge/values.h"

namespace pippin {
namespace {

constexpr double kUnlikeScale = 10;
constexpr int64_t kMostChannels = 4096;  // A longer axis is time, or a vocabulary.

// One index of an axis, or several taken together.
struct Channel {
  int64_t first = 0;
  int64_t count = 0;  // Of its finite values, and so are the rest.
  int64_t zeros = 0;
  float low = INFINITY;
  float high = -INFINITY;
  double squared_error = 0;
  float spread = 0;  // The widest range of values within any one index.

  double peak() const { return count == 0 ? 0 : std::max(-low, high); }
  bool may_be_probabilities() const { return low >= 0 && high <= 1; }
};
using Channels = std::span<const Channel>;

std::vector<Channel> channels_along(int axis, const Tensor& actual, const Tensor& expected) {
  const int64_t run = dense_strides(expected.shape())[axis];
  const float* got = actual.data<float>().data();
  const float* want = expected.data<float>().data();
  std::vector<Channel> channels(expected.shape()[axis]);
  for (int64_t at = 0, size = expected.size(); at < size;) {
    for (Channel& channel : channels) {
      for (const int64_t end = at + run; at < end; ++at) {
        if (!std::isfinite(want[at])) continue;
        const double error = got[at] - want[at];
        ++channel.count;
        channel.zeros += want[at] == 0;
        channel.low = std::min(channel.low, want[at]);
        channel.high = std::max(channel.high, want[at]);
        channel.squared_error += error * error;
      }
    }
  }
  for (int64_t index = 0; Channel& channel : channels) {
    channel.first = index++;
    channel.spread = std::max(0.0f, channel.high - channel.low);
  }
  return channels;
}

Channel pooled(Channels channels) {
  Channel all{.first = kMostChannels};
  for (const Channel& channel : channels) {
    all.first = std::min(all.first, channel.first);
    all.count += channel.count;
    all.zeros += channel.zeros;
    all.low = std::min(all.low, channel.low);
    all.high = std::max(all.high, channel.high);
    all.squared_error += channel.squared_error;
    all.spread = std::max(all.spread, channel.spread);
  }
  return all;
}

// The groups that the values show. A channel that is small by chance, as one logit among many or a
// unit that seldom fires, is as noisy as its neighbours and must not be held to its own peak. So a
// group needs a gap in scale above it, values that vary less by as much, and few zeros.
std::vector<Channel> groups_by_scale(std::vector<Channel> channels) {
  constexpr int64_t kFewestValues = 8;
  std::erase_if(channels, [](const Channel& channel) {
    return channel.count < kFewestValues || channel.peak() == 0;
  });
  std::ranges::sort(channels, std::greater(), &Channel::peak);
  std::vector<Channel> groups;
  for (Channels rest = channels; !rest.empty();) {
    // Probabilities are on one scale, however unlikely some are.
    size_t size = pooled(rest).may_be_probabilities() ? rest.size() : 1;
    while (size < rest.size() && rest[size].peak() * kUnlikeScale > rest[size - 1].peak()) ++size;
    groups.push_back(pooled(rest.first(size)));
    rest = rest.subspan(size);
  }
  if (groups.empty()) return {};
  const float widest = std::ranges::max(groups, {}, &Channel::spread).spread;
  groups.erase(groups.begin());
  std::erase_if(groups, [&](const Channel& group) {
    const bool varies = group.spread * kUnlikeScale > group.peak();
    return !varies || group.spread * kUnlikeScale > widest || 2 * group.zeros > group.count;
  });
  return groups;
}

void hold_to_own_peak(const Channel& group, int axis, double min_psnr, Judgement& result) {
  if (group.count == 0 || group.peak() * kUnlikeScale > result.peak) return;
  // Zeros have no scale of their own, and fp16 has no precision below its normal numbers.
  const double least = group.peak() == 0 ? 1 : coreml::precision::kSmallestNormalHalf;
  const double scale = std::max(group.peak(), std::min(least, result.peak));
  const double figure = decibels(scale, std::sqrt(group.squared_error / group.count));
  if (figure >= result.psnr_db) return;
  result.measure = Measure::kChannels;
  result.psnr_db = figure;
  if (figure >= min_psnr) return;
  result.problem =
      format_text("PSNR is below {} dB in the channels that reach only {:.3g}, from {} on axis {}",
                  min_psnr, group.peak(), group.first, axis);
}

// The graph knows the groups even of a single row: each is judged as an output of its own would be.
void judge_joined_parts(Value output, int axis, Channels channels, double min_psnr,
                        Judgement& result) {
  constexpr size_t kMostParts = 8;  // More are steps or samples of one quantity.
  const std::vector<JoinedPart> parts = joined_parts(output, axis);
  if (parts.size() > kMostParts) return;
  for (const JoinedPart& part : parts) {
    if (part.size > std::ssize(channels)) return;  // Stored outputs need not fit the graph.
    const Channel group = pooled(channels.first(part.size));
    channels = channels.subspan(part.size);
    hold_to_own_peak(group, axis, min_psnr, result);
    const bool is_exact_in_fp16 = group.peak() <= coreml::precision::kLargestExactHalf;
    if (part.holds_integers && is_exact_in_fp16 && group.squared_error > 0) {
      result.measure = Measure::kChannels;
      result.problem = format_text("the integers from {} on axis {} differ", group.first, axis);
    }
  }
}

}  // namespace

void judge_channels(Value output, const Tensor& actual, const Tensor& expected, double min_psnr,
                    Judgement& result) {
  for (int axis = 0; axis < std::min(expected.rank(), output.rank()); ++axis) {
    if (expected.shape()[axis] < 2 || expected.shape()[axis] > kMostChannels) continue;
    const std::vector<Channel> channels = channels_along(axis, actual, expected);
    judge_joined_parts(output, axis, channels, min_psnr, result);
    for (const Channel& group : groups_by_scale(channels))
      hold_to_own_peak(group, axis, min_psnr, result);
  }
}

}  // namespace pippin
