#include <gmock/gmock.h>

#include "runtime/cpu/compare.h"

namespace pippin::test {
namespace {

using ::testing::HasSubstr;

struct Layer {
  Ints input;
  int64_t out = 1;
  Ints kernel;
  int64_t stride = 1, pad = 0, dilation = 1, groups = 1;

  // The pad after is one larger than the pad before, which would show a mix-up.
  std::string window(int64_t extra = 1) const {
    const size_t rank = kernel.size();
    return format_text("strides={}, dilations={}, pads_before={}, pads_after={}",
                       Ints(rank, stride), Ints(rank, dilation), Ints(rank, pad),
                       Ints(rank, pad ? pad + extra : 0));
  }

  // With the padding that keeps the size.
  std::string applied_to(std::string_view x) const {
    return format_text("conv({}, f32[{},{},{}] {{random 1}}, f32[{}] {{random 2}}, {}, groups={})",
                       x, out, input[1] / groups, join(kernel), out, window(0), groups);
  }

  std::string graph(std::string_view op, std::string_view weight_kind = "constant") const {
    Ints shape = op == "conv" ? Ints{out, input[1] / groups} : Ints{input[1], out / groups};
    shape.insert(shape.end(), kernel.begin(), kernel.end());
    return format_text(
        "input x: f32{}\n {}\n y = {}(x, w, f32[{}] {{random 2}}, {}, groups={})\n output z = "
        "relu(y)",
        input,
        weight_kind == "input" ? format_text("input w: f32{}", shape)
                               : format_text("w = f32{} {{random 1}}", shape),
        op, out, window(), groups);
  }
};

const Layer kLayers[] = {
    {{1, 3, 17, 19}, 16, {3, 3}, 2, 1},
    {{2, 3, 12, 12}, 24, {7, 7}, 2, 3},
    {{2, 5, 6, 7}, 9, {1, 1}},
    {{1, 8, 7, 7}, 33, {1, 1}, 2},
    {{1, 8, 5, 5}, 8, {1, 1}, 1, 1},
    {{1, 6, 11, 9}, 10, {3, 2}, 1, 2, 2},
    {{2, 6, 8, 8}, 9, {3, 3}, 1, 1, 1, 3},
    {{1, 4, 8, 8}, 8, {3, 3}, 2, 0, 1, 4},
    {{1, 70, 6, 6}, 18, {3, 3}, 2, 1},
    {{1, 9, 9, 9}, 1, {5, 5}, 1, 2},
    {{1, 1, 9, 9}, 2, {2, 2}, 2},
    {{2, 5, 40}, 7, {5}, 3, 2},
    {{1, 1, 300}, 1, {67}, 2},
    {{1, 6, 20}, 6, {3}, 1, 1, 1, 6},
    {{2, 130, 203}, 130, {9}, 2, 4, 3, 130},  // Its line is cut into pieces.
};

TEST(CpuConv, DenseAndGrouped) {
  for (const Layer& layer : kLayers) {
    expect_fast(layer.graph("conv"));
    expect_fast(layer.graph("conv", "input"));
  }
  expect_fast(Layer{{2, 4, 5, 6, 7}, 10, {3, 2, 3}, 2, 1, 1, 2}.graph("conv"));
}

TEST(CpuConv, Transposed) {
  for (const Layer& layer : kLayers) {
    expect_fast(layer.graph("conv_transpose"));
    expect_fast(layer.graph("conv_transpose", "input"));
  }
  expect_fast(R"(input x: f32[1,4,3,3]
                 output y = conv_transpose(x, f32[4,5,2,2] {random 1}, f32[5] {random 2}, strides=[3,3], dilations=[1,1], pads_before=[-1,0], pads_after=[0,-2]))");
}

TEST(CpuConv, DepthwiseEitherSideOfEachTile) {
  for (const int64_t taps : {2, 3, 5, 7, 9}) {
    for (const int64_t stride : {1, 2}) {
      for (const auto& [channels, width] : {std::pair(3, 9),
                                            {8, 1},
                                            {9, 7},
                                            {16, 8},
                                            {17, 17},
                                            {33, 38},
                                            {16, 14},
                                            {17, 27},
                                            {16, 55}}) {
        const Layer layer{
            {2, channels, 4, width}, channels, {taps, taps}, stride, taps / 2, 1, channels};
        expect_fast(layer.graph("conv"));
      }
    }
  }
  expect_fast(Layer{{1, 16, 9, 21}, 16, {3, 3}, 1, 2, 2, 16}.graph("conv", "input"));
  expect_fast(Layer{{2, 9, 41, 1}, 9, {5, 1}, 1, 0, 1, 9}.graph("conv"));
  expect_fast(Layer{{1, 11, 14, 14}, 11, {31, 31}, 1, 15, 1, 11}.graph("conv"));
  expect_fast(Layer{{1, 16, 2, 2}, 16, {3, 3}, 1, 12, 1, 16}.graph("conv"));
}

TEST(CpuConv, Winograd) {
  const std::pair<Layer, std::string_view> cases[] = {
      {{{1, 32, 16, 16}, 32, {3, 3}, 1, 1}, "winograd4"},
      {{{2, 19, 13, 14}, 41, {3, 3}, 1, 1}, "winograd4"},
      {{{1, 16, 45, 39}, 24, {3, 3}}, "winograd4"},
      {{{2, 128, 5, 5}, 72, {3, 3}, 1, 1}, "winograd2"},
      {{{2, 67, 8, 7}, 65, {3, 3}}, "winograd2"},
      {{{1, 67, 9, 9}, 65, {3, 3}}, "winograd4x1"},
      {{{1, 24, 18, 21}, 25, {5, 5}, 1, 2}, "winograd4 "},
      {{{1, 24, 23, 17}, 32, {3, 3}, 1, 2, 2}, "winograd4 "},
      {{{2, 40, 101}, 48, {3}, 1, 1}, "winograd4x1"},
      {{{1, 45, 150}, 48, {11}, 1, 15, 3}, "winograd4x1"},
      {{{1, 64, 90, 2}, 65, {5, 1}}, "winograd4x1"},
      {{{1, 48, 3, 70}, 49, {1, 6}, 1, 1, 2}, "winograd4x1"},
  };
  for (const auto& [layer, kernel] : cases) {
    expect_fast(layer.graph("conv"));
    EXPECT_THAT(steps_of(layer.graph("conv")), HasSubstr(kernel));
  }
}

TEST(CpuConv, DilatedWinogradFinishesEachPixelOnce) {
  const std::string text = format_text(R"(input x: f32[2,64,77]
                                          a = {}
                                          b = add(a, x)
                                          c = leaky_relu(b, alpha=0.5)
                                          output y = mul(c, x))",
                                       Layer{{2, 64}, 64, {9}, 1, 12, 3}.applied_to("x"));
  expect_fast(text);
  EXPECT_THAT(steps_of(text), HasSubstr("winograd4x1"));
}

TEST(CpuConv, ExcitationScalesTheWeightsOfALargeImage) {
  const auto block = [](int batch, int side, std::string_view gating) {
    return format_text(R"(input x: f32[{0},20,{1},{1}]
                          mean = reduce_mean(x, axes=[2,3], keep_dims=true)
                          gate = sigmoid(mean)
                          gated = {2}
                          a = {3}
                          output y = relu(a))",
                       batch, side, gating, Layer{{1, 20}, 27, {1, 1}}.applied_to("gated"));
  };
  for (const char* gating : {"mul(x, gate)", "mul(gate, x)"}) {
    for (const auto& [batch, side] : {std::pair(1, 12), {1, 3}, {2, 12}}) {
      const std::string text = block(batch, side, gating);
      expect_fast(text);
      EXPECT_THAT(steps_of(text), HasSubstr(batch == 1 && side == 12 ? "scale_weights" : "mul"));
    }
  }
}

TEST(CpuConv, ResidualBlockStaysChannelsLast) {
  const Layer layer{{1, 32, 15, 15}, 32, {3, 3}, 1, 1};
  const std::string text =
      format_text(R"(input x: f32[1,32,15,15]
                                          a = {}
                                          b = silu(a)
                                          c = {}
                                          d = {}
                                          e = add(d, b)
                                          output y = relu(e))",
                  layer.applied_to("x"), layer.applied_to("b"), layer.applied_to("c"));
  expect_fast(text);
  EXPECT_EQ(steps_of(text),
            "transpose; winograd4 + silu; winograd4; winograd4 + add + relu; transpose");
}

TEST(CpuConv, LargeImagesRunAsPipelines) {
  for (const int64_t stride : {1, 2}) {
    const std::string text = format_text(
        R"(input x: f32[2,3,100,33]
           stem = {}
           wide = {}
           active = hard_swish(wide)
           deep = {}
           narrow = {}
           output y = max_pool(narrow, kernel=[3,3], {}))",
        Layer{{1, 3}, 20, {3, 3}, 1, 1}.applied_to("x"),
        Layer{{1, 20}, 44, {1, 1}}.applied_to("stem"),
        Layer{{1, 44}, 44, {5, 5}, stride, 2, 1, 44}.applied_to("active"),
        Layer{{1, 44}, 12, {1, 1}}.applied_to("deep"), Layer{{}, 1, {3, 3}, 2, 1}.window());
    expect_fast(text);
    EXPECT_THAT(steps_of(text), HasSubstr("conv | pointwise + hard_swish | depthwise | pointwise"));
  }
}

TEST(CpuConv, WritesStraightIntoAConcatenation) {
  const std::string text = format_text(R"(input x: f32[2,8,5,5]
                                          a = {}
                                          b = {}
                                          c = relu(b)
                                          both = concat(a, c, axis=1)
                                          output y = transpose(both, perm=[0,2,3,1]))",
                                       Layer{{1, 8}, 5, {1, 1}}.applied_to("x"),
                                       Layer{{1, 8}, 8, {3, 3}, 1, 1, 1, 8}.applied_to("x"));
  expect_fast(text);
  EXPECT_EQ(steps_of(text), "transpose; pointwise; depthwise + relu");
}

TEST(CpuPool, MaximumAndAverage) {
  for (const Layer& layer : kLayers) {
    for (const char* options : {"", ", ceil_mode=true", ", ceil_mode=true, count_padding=true"}) {
      for (const char* kind : {"max_pool", "average_pool"}) {
        expect_fast(format_text("input x: f32{}\n output y = {}(x, kernel={}, {}{})", layer.input,
                                kind, layer.kernel, layer.window(), options));
      }
    }
  }
}

}  // namespace
}  // namespace pippin::test
