// What a session leaves unharmed: its results, its state, and a machine's memory.
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/bytes.h"
#include "base/format.h"
#include "runtime/allocations.h"
#include "runtime/programs.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

class SessionSafety : public ::testing::Test {
 protected:
  Session start(const Program& program) const {
    return Session(program, {.threads = 1, .delegates = {fake}, .strict = true});
  }

  std::shared_ptr<FakeDelegate> fake = std::make_shared<FakeDelegate>();
  ScratchFolder folder;
};

Model with_state(std::string_view text) {
  Model model = model_of(text);
  model.functions[0].initial_state = {tensor("f32[2] {10, 20}")};
  return model;
}

constexpr std::string_view kAliases = R"(
    input x: f32[2]
    input total: f32[2]
    sum = add(total, x) @ "delegated"
    output after = sum
    output again = sum
    output before = total
    output given = x
    output fixed = f32[2] {7, 8}
    output next_total = sum)";

TEST_F(SessionSafety, WritingToAResultChangesNothingElse) {
  partitioned(with_state(kAliases)).save(folder / "model.pippin");
  for (const Program& program :
       {Program(with_state(kAliases)), Program::load(folder / "model.pippin")}) {
    Session session = start(program);
    const Tensors x = {tensor("f32[2] {1, 2}")};
    for (const int turn : {0, 1, 2, 0, 1}) {
      if (turn == 0) session.reset_state();
      const Tensors& results = session.run(x);
      const std::vector<double> firsts = {11. + turn, 11. + turn, 10. + turn, 1, 7};
      ASSERT_EQ(results.size(), firsts.size());
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_EQ(results[i].at(0), firsts[i]) << "result " << i << " of turn " << turn;
        results[i].mutable_data<float>()[0] = -1;
      }
    }
  }
}

TEST_F(SessionSafety, CopiesOfResultsAllocateNothingInARepeatedRun) {
  fake->computes = false;
  Session session = start(partitioned(with_state(kAliases)));
  const Tensors x = {tensor("f32[2] {1, 2}")};
  for (int i = 0; i < 3; ++i) session.run(x);
  EXPECT_EQ(bytes_allocated_by([&] { session.run(x); }), 0);
}

TEST_F(SessionSafety, PartitionsShareTheirMemory) {
  fake->computes = false;
  const auto cost = [&](int pairs) {
    std::string text = "input v0: f32[500000]\n";
    for (int i = 0; i < pairs; ++i) {
      text += format_text("d{0} = neg(v{0}) @ \"delegated\"\n v{1} = abs(softmax(d{0}, axis=0))\n",
                          i, i + 1);
    }
    Session session = start(partitioned(model_of(text + format_text("output v{}", pairs))));
    const Tensors x = {Tensor::full(DType::kF32, {500000}, 1)};
    return bytes_allocated_by([&] { session.run(x); });
  };
  EXPECT_LT(cost(20), cost(2) * 3 / 2);
}

TEST(SpareTensors, KeepNoMoreThanAnAllowanceOfSizesThatDoNotReturn) {
  SpareTensors spares;
  const auto use = [&](int64_t bytes) {
    Tensor held;
    const int64_t cost = bytes_allocated_by([&] { spares.provide(held, DType::kU8, {bytes}); });
    spares.recycle(held);
    return cost >= bytes;
  };
  constexpr int64_t kLarge = 4 << 20;
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(use(kLarge + i));
  EXPECT_FALSE(use(kLarge + 19));
  EXPECT_TRUE(use(kLarge));
}

TEST_F(SessionSafety, ACancelledRunLeavesTheStateAndDoesNotFallBack) {
  Session session = start(partitioned(with_state(R"(
      input x: f32[2]
      input total: f32[2]
      sum = add(total, x) @ "delegated"
      output y = neg(sum)
      output next_total = sum)")));
  const Tensors x = {tensor("f32[2] {1, 2}")};
  fake->after_run = [&](std::span<Tensor>) { session.cancel(); };
  EXPECT_THROW(session.run(x), Cancelled);
  fake->after_run = [&](std::span<Tensor>) { throw Cancelled(); };
  EXPECT_THROW(session.run(x), Cancelled);

  fake->after_run = nullptr;
  session.cancel();  // No run is in progress.
  EXPECT_TRUE(agree(session.run(x)[0], tensor("f32[2] {-11, -22}")));
}

TEST_F(SessionSafety, AnotherThreadEndsAnEndlessLoop) {
  Session session = start(Program(model_of(R"(
      input x: f32[2]
      input count: i64[]
      output y = loop(count, bool[] {1}, x, carried_count=1, results=[f32[2]], body={
        input i: i64[]
        input so_far: f32[2]
        output go_on = bool[] {1}
        output next = neg(so_far)
      }))")));
  std::atomic<bool> ended = false;
  std::thread canceller([&] {
    for (; !ended; std::this_thread::yield()) session.cancel();
  });
  const Tensor x = tensor("f32[2] {1, 2}");
  EXPECT_THROW(session.run(Tensors{x, tensor("i64[] {1000000000000000}")}), Cancelled);
  ended = true;
  canceller.join();
  EXPECT_TRUE(agree(session.run(Tensors{x, tensor("i64[] {3}")})[0], tensor("f32[2] {-1, -2}")));
}

TEST_F(SessionSafety, ALongStraightGraphStopsBetweenItsSteps) {
  std::string text = "input v0: f32[4]\n";
  for (int i = 0; i < 50; ++i) text += format_text("v{} = softmax(v{}, axis=0)\n", i + 1, i);
  Session session = start(Program(model_of(text + "output v50")));
  const Tensors x = {tensor("f32[4] {1}")};
  session.run(x);
  int asked = 0;
  const CancelScope scope([&] { return ++asked == 20; });
  EXPECT_THROW(session.run(x), Cancelled);
}

Program table_of(int64_t rows) {
  return Program(model_of(format_text(R"(input i: i64[1]
                                         output y = gather(f32[{}] {{random 1}}, i, axis=0))",
                                      rows)));
}

TEST_F(SessionSafety, AProgramKeepsItsAnswersWhenItsFileIsWrittenOver) {
  const std::string path = folder / "model.pippin";
  for (const int64_t rows : {4000, 400000}) {
    const Program original = table_of(rows);
    original.save(path);
    const Program loaded = Program::load(path);
    std::ofstream(path) << "something shorter";
    const Tensors last = {Tensor::of<int64_t>({1}, {rows - 1})};
    EXPECT_TRUE(identical(start(loaded).run(last)[0], start(original).run(last)[0]));
  }
}

TEST_F(SessionSafety, AProgramThatIsMappedInPlaceRefusesAFileThatWasWrittenOver) {
  const std::string path = folder / "model.pippin";
  const Tensors last = {tensor("i64[1] {3999}")};
  table_of(4000).save(path);
  Session replaced = start(Program::from_bytes(Bytes::map_file(path)));
  table_of(5000).save(path);
  EXPECT_TRUE(identical(replaced.run(last)[0], start(table_of(4000)).run(last)[0]));

  Session cut = start(Program::from_bytes(Bytes::map_file(path)));
  std::filesystem::resize_file(path, 0);
  EXPECT_TRUE(refuses([&] { cut.run(last); }, "model.pippin' changed while it was in use"));
}

}  // namespace
}  // namespace pippin::test
