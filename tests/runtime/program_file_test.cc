#include "runtime/file/program_file.h"

#include <cstring>
#include <filesystem>

#include "base/hash.h"
#include "ir/cost.h"
#include "ir/ops/core.h"
#include "ir/text.h"
#include "runtime/programs.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

// It has an attribute of every type.
constexpr std::string_view kEverything = R"(
    dim n: 1..512
    input x: f32[n,2,h]
    input flag: bool[]
    input memory: f32[2]
    a = conv(x, f32[4,2,3] {random 1}, f32[4] {random 2}, strides=[2], dilations=[1],
             pads_before=[1], pads_after=[1]) @ "delegated"
    b = leaky_relu(a, alpha=0.125) @ "delegated"
    c = resize(b, sizes=[n,4,h], scales=[1,1,2], mode=linear)
    values, indices = top_k(c, k=2, axis=1, largest=false)
    assert(bool[2] {1, 1}, message="never")
    picked = if(flag, memory, memory, results=[f32[2]],
                then={ input m: f32[2]
                       output r = neg(m) },
                else={ input m: f32[2]
                       output r = add(m, f32[2] {3, 4}) })
    output values
    output next = picked)";

Program everything() {
  Model model = model_of(kEverything);
  model.metadata = {{"author", "someone"}};
  Function& function = model.functions[0];
  function.initial_state = {tensor("f32[2] {1, 2}")};
  function.output_structure =
      Structure{.kind = Structure::Kind::kDict,
                .type_name = "Output",
                .children = {{.key = "values"}, {.kind = Structure::Kind::kNone, .key = "loss"}}};
  function.test_cases = {{{random_tensor(DType::kF32, {1, 2, 4}), tensor("bool[] {1}")},
                          {random_tensor(DType::kF32, {1, 2, 4}, 2)}}};

  const Program plain = partitioned(model.clone(), {{{"n", 1, 8}, {"h", 4, 4}}});
  Partitions partitions = plain.partitions();
  Variant& variant = partitions[0].variants[0];
  variant.payload = Bytes("an ML Program");
  variant.blobs = {{*function.graph.nodes()[partitions[0].nodes[0]].input(1).constant(),
                    {1, 0, 2},
                    DType::kF16}};
  variant.precision = Precision::kFp32;
  variant.fingerprint = 77;
  return {std::move(model), {partitions}};
}

std::string bytes_of(const Program& program) {
  const ScratchFolder folder;
  program.save(folder / "model.pippin");
  return std::string(Bytes::map_file(folder / "model.pippin").view());
}

Program from(std::string bytes) { return Program::from_bytes(Bytes(std::move(bytes))); }

ProgramHeader header_of(const std::string& bytes) {
  return Bytes(bytes).load<ProgramHeader>(kProgramSignature.size());
}

// Makes a changed index pass for an undamaged one.
std::string resealed(std::string bytes) {
  ProgramHeader header = header_of(bytes);
  header.index_hash = hash_bytes(std::string_view(bytes).substr(kIndexOffset, header.index_size));
  std::memcpy(bytes.data() + kProgramSignature.size(), &header, sizeof(header));
  return bytes;
}

std::string replaced(std::string bytes, std::string_view old_text, std::string_view new_text) {
  return bytes.replace(bytes.find(old_text), old_text.size(), new_text);
}

TEST(ProgramFile, KeepsEverything) {
  const Program original = everything();
  const Program loaded = from(bytes_of(original));
  const Function& before = original.model().functions[0];
  const Function& after = loaded.model().functions.at(0);

  EXPECT_EQ(to_text(after.graph, {.sources = true, .types = true}),
            to_text(before.graph, {.sources = true, .types = true}));
  EXPECT_EQ(loaded.model().metadata, original.model().metadata);
  EXPECT_TRUE(identical(after.initial_state.at(0), before.initial_state[0]));
  EXPECT_TRUE(identical(after.test_cases.at(0).outputs.at(0), before.test_cases[0].outputs[0]));
  EXPECT_FALSE(after.input_structure);
  EXPECT_EQ(after.output_structure->type_name, "Output");
  EXPECT_EQ(after.output_structure->children.at(1).key, "loss");

  ASSERT_EQ(loaded.partitions().size(), 2);
  EXPECT_EQ(loaded.partitions()[1].nodes, original.partitions()[1].nodes);
  EXPECT_EQ(loaded.partitions()[1].reasons, original.partitions()[1].reasons);
  const Variant& variant = loaded.partitions()[0].variants.at(0);
  EXPECT_EQ(variant.payload.view(), "an ML Program");
  EXPECT_EQ(variant.sizes.at(0).max, 8);
  EXPECT_EQ(variant.inputs.at(0).name, "x");
  EXPECT_EQ(variant.blobs.at(0).permutation, (Ints{1, 0, 2}));
  EXPECT_EQ(variant.blobs[0].dtype, DType::kF16);
  EXPECT_EQ(variant.precision, Precision::kFp32);
  EXPECT_EQ(variant.fingerprint, 77);

  const Tensors& inputs = before.test_cases[0].inputs;
  EXPECT_TRUE(identical(Session(loaded).run(inputs)[0], Session(original).run(inputs)[0]));
}

TEST(ProgramFile, HasTheSameBytesEveryTime) {
  const std::string bytes = bytes_of(everything());
  EXPECT_EQ(bytes_of(everything()), bytes);
  EXPECT_EQ(bytes_of(from(bytes)), bytes);
}

TEST(ProgramFile, StoresEqualConstantsOnceAlignedAndMapped) {
  const ScratchFolder folder;
  Program(model_of(R"(
      input x: f32[10000]
      a = add(x, f32[1] {2})
      b = mul(a, f32[10000] {random 1})
      output y = sub(b, f32[10000] {random 1}))"))
      .save(folder / "model.pippin");
  const Bytes file = Bytes::map_file(folder / "model.pippin");
  EXPECT_LT(file.size(), 42000);

  const Program program = Program::from_bytes(file);
  for (const Node node : program.model().functions[0].graph.nodes()) {
    if (!node.as<Constant>()) continue;
    const auto* data = reinterpret_cast<const char*>(node.result().constant()->bytes());
    EXPECT_TRUE(data > file.data() && data < file.data() + file.size());
    EXPECT_EQ((data - file.data()) % kDataAlignment, 0);
  }
}

TEST(ProgramFile, StoresAWidenedWeightNarrow) {
  const Tensor weight = random_tensor(DType::kF16, {10000}).widened(DType::kF32);
  Model model;
  Graph& graph = model.functions.emplace_back().graph;
  graph.add_output("w", graph.append(Constant{weight}, {}, nullptr).result());
  const std::string bytes = bytes_of(Program(std::move(model)));
  EXPECT_LT(bytes.size(), 21000);
  EXPECT_TRUE(identical(Session(from(bytes)).run(Tensors{})[0], weight));
}

TEST(ProgramFile, SavingOverAMappedFileLeavesItsProgramWhole) {
  const ScratchFolder folder;
  Program(model_of("output y = f32[2] {1, 2}")).save(folder / "model.pippin");
  const Program first = Program::load(folder / "model.pippin");
  Program(model_of("output y = f32[2] {3, 4}")).save(folder / "model.pippin");
  EXPECT_TRUE(identical(Session(first).run(Tensors{})[0], tensor("f32[2] {1, 2}")));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 1);
}

TEST(ProgramFile, SaysWhatIsWrongWithAFile) {
  const std::string bytes = bytes_of(everything());
  const auto refused = [](const std::string& file, std::string_view text) {
    return refuses([&] { from(file); }, text);
  };
  EXPECT_TRUE(refuses([] { Program::load("absent.pippin"); }, "absent.pippin"));
  EXPECT_TRUE(refused("<html>", "not a Pippin program"));
  EXPECT_TRUE(refused(replaced(bytes, "\n\x01", "\n\x02"), "format version 2"));
  EXPECT_TRUE(refused(replaced(bytes, "top_k", "top_q"), "index is damaged"));
  EXPECT_TRUE(refused(replaced(bytes, "an ML", "no ML"), "a delegate's code is damaged"));
  EXPECT_TRUE(refused(resealed(replaced(bytes, "top_k", "top_q")), "unknown op 'top_q'"));
  EXPECT_TRUE(refused(resealed(replaced(bytes, "largest", "longest")), "no attribute 'longest'"));
  EXPECT_TRUE(refused(resealed(replaced(bytes, "linear", "bezier")), "unknown value 'bezier'"));
  for (size_t size = kProgramSignature.size(); size < bytes.size(); size += 37) {
    EXPECT_TRUE(refused(bytes.substr(0, size), "cut short")) << size;
  }
}

TEST(ProgramFile, InfersTypesAgainOnLoading) {
  const std::string bytes = bytes_of(Program(model_of("input x: i32[2]\n output y = neg(x)")));
  EXPECT_TRUE(refuses([&] { from(resealed(replaced(bytes, "neg", "exp"))); }, "node 1"));
}

// With the hash put right, only the reader's own checks stand in the way.
TEST(ProgramFile, AnyChangedByteOfTheIndexGivesAnErrorOrAProgramThatRuns) {
  const Program original = everything();
  const std::string bytes = bytes_of(original);
  const auto fake = std::make_shared<FakeDelegate>();
  fake->computes = false;
  int refused = 0;
  int accepted = 0;
  for (size_t i = 0; i < header_of(bytes).index_size; ++i) {
    std::string damaged = bytes;
    damaged[kIndexOffset + i] ^= static_cast<char>(1 << (i % 7 == 0 ? 7 : i % 3));
    try {
      Session session(from(resealed(damaged)), {.threads = 1, .delegates = {fake}});
      double flops = 0;  // A changed size can make a sound program that is huge.
      for (const Node node : session.function().graph.nodes()) flops += estimate_flops(node);
      if (flops < 1e8) session.run(original.model().functions[0].test_cases[0].inputs);
      ++accepted;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, accepted);
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace pippin::test
