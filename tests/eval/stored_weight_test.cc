#include "ir/stored_weight.h"

#include "eval/interpreter.h"
#include "ir/text.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

Tensor value_of(const std::string& expression) {
  return eval::run(parse_graph("output w = " + expression), {})[0];
}

// Every range that begins and ends at a multiple of 1, 7 or 300.
void expect_reads_as_evaluated(const std::string& expression) {
  SCOPED_TRACE(expression);
  const Graph graph = parse_graph("output w = " + expression);
  const std::optional<StoredWeight> weight = stored_weight(graph.outputs()[0].value);
  ASSERT_TRUE(weight.has_value());
  const Tensor expected = value_of(expression).cast(DType::kF32);
  for (const int64_t piece : {1, 7, 300}) {
    const Tensor read = Tensor::empty(DType::kF32, expected.shape());
    for (int64_t first = 0; first < read.size(); first += piece) {
      weight->read(first, std::min(piece, read.size() - first),
                   read.mutable_data<float>().data() + first);
    }
    EXPECT_TRUE(identical(read, expected)) << "in pieces of " << piece;
  }
}

TEST(PackedTensor, KeepsEveryValueAtEveryWidthAndOffset) {
  for (const DType dtype : {DType::kI8, DType::kU8}) {
    for (int bits = 1; bits <= 8; ++bits) {
      Ints values(333);
      const int lowest = dtype == DType::kI8 ? -(1 << bits) / 2 : 0;
      for (size_t i = 0; i < values.size(); ++i) values[i] = lowest + i * 37 % (1 << bits);
      const Tensor packed = Tensor::of({9, 37}, values).cast(dtype).packed(bits);
      EXPECT_EQ(packed.stored_data().size(), (333 * bits + 7) / 8);
      for (int first = 0; first < 20; ++first) {
        Ints read(values.size() - first * 2);
        packed.read(first, std::ssize(read), DType::kI64, read.data());
        EXPECT_EQ(read, Ints(values.begin() + first, values.end() - first));
      }
      const Tensor turned = transposed(packed, {1, 0});
      EXPECT_EQ(turned.packed_bits(), bits % 8);
      EXPECT_EQ(transposed(turned, {1, 0}).to_ints(), values);
    }
  }
}

TEST(PackedTensor, FillsEachByteFromItsLowestBit) {
  EXPECT_EQ(tensor("i4[3] {1, -2, 7}").stored_data(), "\xe1\x07");
  EXPECT_TRUE(refuses([] { tensor("i4[1] {8}"); }, "does not fit in 4 bits"));
  EXPECT_EQ(to_text(parse_graph("output y = neg(i4[2] {1, -2})")),
            "%0 = neg(i4[2] {1, -2})\noutput y = %0\n");
}

TEST(StoredWeight, BlocksAndPalettesMeanWhatTheySay) {
  EXPECT_TRUE(
      agree(value_of("dequantize(i4[5] {1, 2, 3, 4, 5}, f32[2] {1, 10}, i8[] {1}, block=[3])"),
            tensor("f32[5] {0, 1, 2, 30, 40}")));
  EXPECT_TRUE(agree(value_of("depalettize(u1[4] {0, 1, 1, 0}, f32[2,2,1] {1, 2, 3, 4})"),
                    tensor("f32[4] {1, 2, 4, 3}")));
  EXPECT_TRUE(agree(value_of("depalettize(u1[1,2] {1, 0}, f32[1,1,2,2] {1, 2, 3, 4})"),
                    tensor("f32[2,2] {3, 1, 4, 2}")));
  EXPECT_TRUE(refuses([] { value_of("depalettize(u2[1] {3}, f32[1,2,1] {0})"); },
                      "index 3 is outside a palette of 2 entries"));
  EXPECT_TRUE(refuses([] { value_of("dequantize(i4[5] {0}, f32[3] {1}, i8[] {0}, block=[3])"); },
                      "the scale"));
}

TEST(StoredWeight, ReadsAnyPartAsTheOpsWould) {
  for (const char* expression : {
           "f16[3,5] {random 1}",
           "dequantize(i8[] {3}, f32[] {0.5}, i8[] {1})",
           "dequantize(i8[3,400] {random 1}, f32[] {0.5}, i8[] {1})",
           "dequantize(u8[3,400] {random 1}, f32[400] {random 2}, u8[3,1] {random 3})",
           "dequantize(u8[6,4,1,1] {random 1}, f32[4,1,1] {random 2}, u8[4,1,1] {random 3})",
           "dequantize(i4[6,70] {random 1}, f16[6,3] {random 2}, i8[] {0}, block=[1,32])",
           "dequantize(u4[70,6] {random 1}, f32[3,6] {random 2}, f32[3,6] {random 3}, "
           "block=[32,1])",
           "dequantize(u2[4,8,3,3] {random 1}, f32[4,2,1,1] {random 2}, u2[4,2,1,1] {random 3}, "
           "block=[1,4,1,1])",
           "reshape(dequantize(u8[4,2,8] {random 1}, f32[4,2,1] {random 2}, u8[] {2}), "
           "shape=[4,16])",
           "depalettize(u6[8,50] {random 1}, f16[2,1,64,1] {random 2})",
           "depalettize(u2[5,6] {random 1}, f32[1,6,4,1] {random 2})",
       }) {
    expect_reads_as_evaluated(expression);
  }
}

}  // namespace
}  // namespace pippin::test
