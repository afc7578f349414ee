#include "compiler/shapes.h"

#include <gmock/gmock.h>

#include "base/format.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin {
namespace {

using test::refuses;

Model text_model() {
  Model model;
  model.functions.push_back({.graph = parse_graph(R"(
      dim length: 2..512
      input ids: i64[batch,length]
      input mask: i64[batch,length]
      input image: f32[1,3,side,side]
      output ids)")});
  return model;
}

std::vector<ShapeRequest> parse(const std::vector<std::string_view>& texts) {
  std::vector<ShapeRequest> requests;
  for (const std::string_view text : texts) requests.push_back(parse_shape_request(text));
  return requests;
}

std::vector<Sizes> resolve(const std::vector<std::string_view>& texts) {
  return resolve_shapes(text_model().functions[0], parse(texts));
}

// "1 2..512 64", for batch, length and side.
std::string describe(const std::vector<Sizes>& all) {
  std::vector<std::string> lines;
  for (const Sizes& sizes : all) {
    std::vector<std::string> ranges;
    for (const auto& [symbol, min, max] : sizes) {
      ranges.push_back(min == max ? std::to_string(min) : format_text("{}..{}", min, max));
    }
    lines.push_back(join(ranges, " "));
  }
  return join(lines);
}

TEST(Shapes, ParsesSizesAndRanges) {
  const ShapeRequest request = parse_shape_request("a=b:0=1x0..512x3");
  EXPECT_EQ(request.input, "a=b:0");
  EXPECT_EQ(request.min, (Ints{1, 1, 3}));
  EXPECT_EQ(request.max, (Ints{1, 512, 3}));
  EXPECT_EQ(parse_shape_request("2,3").max, (Ints{2, 3}));
  for (const char* text : {"x=", "x=1x", "x=1xx2", "x=-1", "x=1..", "x=n", "x=1.5", "x=9..2", "x=0",
                           "x=4294967296", "x=99999999999999999999"}) {
    EXPECT_TRUE(refuses([&] { parse_shape_request(text); }, text));
  }
}

TEST(Shapes, OneInputDecidesTheSymbolsThatItShares) {
  EXPECT_EQ(describe(resolve({"ids=1x128", "image=1x3x64x64"})), "1 128 64");
  EXPECT_EQ(describe(resolve({"mask=1..4x8..16", "image=1x3x64x64"})), "1..4 8..16 64");
}

TEST(Shapes, SizesPairUpByPositionAndASingleOneServesAll) {
  EXPECT_EQ(describe(resolve({"ids=1x8", "ids=2x16", "image=1x3x4x4"})), "1 8 4, 2 16 4");
  EXPECT_EQ(describe(resolve({"ids=1x8", "image=1x3x4x4", "ids=1x9", "image=1x3x5x5"})),
            "1 8 4, 1 9 5");
  EXPECT_EQ(describe(resolve({"ids=1x8", "ids=1x8", "image=1x3x4x4"})), "1 8 4");
  EXPECT_TRUE(refuses([] { resolve({"ids=1x2", "ids=1x3", "ids=1x4", "mask=1x2", "mask=1x3"}); },
                      "2 sizes for 'mask' and 3 for another"));
}

TEST(Shapes, RefusesWhatTheInputsCannotTake) {
  EXPECT_TRUE(refuses([] { resolve({"ids=128"}); }, "⟦shapes=ids=128⟧ does not fit input 'ids'"));
  EXPECT_TRUE(refuses([] { resolve({"ids=1x2..600"}); }, "length is from 2 to 512"));
  EXPECT_TRUE(refuses([] { resolve({"image=1x4x8x8"}); }, "f32[1,3,side,side]"));
  EXPECT_TRUE(refuses([] { resolve({"image=1x3x8x9"}); }, "does not fit"));
  EXPECT_TRUE(refuses([] { resolve({"ids=1x8", "mask=1x9"}); }, "[1,8] with the other sizes"));
  EXPECT_TRUE(refuses([] { require_known_inputs(text_model(), parse({"id=1x8"})); },
                      "the inputs are 'ids' i64[batch,length]"));
  EXPECT_TRUE(refuses([] { require_known_inputs(text_model(), parse({"1x8"})); }, "which input"));
}

TEST(Shapes, ShowsOptionsThatWorkForSizesWithNoBound) {
  const Model model = text_model();
  EXPECT_TRUE(refuses([&] { require_bounded(model.functions[0], resolve({})[0]); },
                      "add ⟦shapes=ids=1x2..512⟧ ⟦shapes=image=1x3x256x256⟧ "));
  EXPECT_NO_THROW(
      require_bounded(model.functions[0], resolve({"ids=1x2..512", "image=1x3x256x256"})[0]));
}

TEST(Shapes, WarnsOnlyOfADeclaredShapeThatClaimsMoreThanTheGraphGives) {
  Function function{.graph = parse_graph("input x: f32[n,1]\n output y = neg(x)")};
  const auto warnings = [&](Ints declared) {
    function.declared_output_shapes = {{"y", std::move(declared)}};
    return join(find_stale_output_shapes(function));
  };
  EXPECT_EQ(warnings({-1, 1}), "");
  EXPECT_EQ(warnings({-1, -1}), "");
  EXPECT_THAT(warnings({3200, 1}), ::testing::HasSubstr("[3200,1], but the graph gives [n,1]"));
  EXPECT_NE(warnings({-1, 2}), "");
  EXPECT_NE(warnings({-1}), "");
}

}  // namespace
}  // namespace pippin
