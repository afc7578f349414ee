#include "runtime/session.h"

#include <gmock/gmock.h>

#include <thread>

#include "eval/interpreter.h"
#include "runtime/allocations.h"
#include "runtime/programs.h"
#include "support/expect.h"

namespace pippin::test {
namespace {

using ::testing::HasSubstr;

// Core ML, the CPU, then Core ML again, with a value that skips the middle.
constexpr std::string_view kSandwich = R"(
    input x: f32[n,3]
    a = mul(x, f32[3] {1, 2, 3}) @ "delegated"
    b = sin(a)
    output y = add(a, b) @ "delegated")";

constexpr std::string_view kCounter = R"(
    input step: i64[]
    input total: f32[2]
    table = f32[3,2] {1, 2, 3, 4, 5, 6}
    row = gather(table, step)
    sum = add(total, row) @ "delegated"
    output y = neg(sum) @ "delegated"
    output next_total = sum)";

Model counter() {
  Model model = model_of(kCounter);
  model.functions[0].initial_state = {tensor("f32[2] {10, 20}")};
  return model;
}

class Delegated : public ::testing::Test {
 protected:
  Session start(const Program& program, bool strict = false) const {
    return Session(program, {.threads = 1, .delegates = {fake}, .strict = strict});
  }

  static void expect_right(Session& session, const Tensors& inputs) {
    const Tensors expected = eval::run(session.function().graph, inputs);
    const Tensors& actual = session.run(inputs);
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(agree(actual[i], expected[i]));
  }

  // The results are right all the same, and a strict session refuses.
  void expect_fallback(const Program& program, const Tensors& inputs, const std::string& reason) {
    Session session = start(program);
    expect_right(session, inputs);
    const Placement& placement = session.placements().at(0);
    EXPECT_EQ(placement.compiled_for, Backend::kCoreMl);
    EXPECT_EQ(placement.ran_on, Backend::kCpu);
    EXPECT_THAT(placement.reason, HasSubstr(reason));
    EXPECT_TRUE(refuses([&] { start(program, true).run(inputs); }, reason));
  }

  static Tensors rows(int64_t count) { return {random_tensor(DType::kF32, {count, 3})}; }

  std::shared_ptr<FakeDelegate> fake = std::make_shared<FakeDelegate>();
  Program sandwich = partitioned(model_of(kSandwich));
};

TEST_F(Delegated, RunsEachPartitionWhereItWasCompiledFor) {
  Session session = start(sandwich, true);
  expect_right(session, rows(2));
  expect_right(session, rows(5));
  EXPECT_EQ(fake->loads, 2);
  EXPECT_EQ(fake->calls, 4);
  ASSERT_EQ(session.placements().size(), 3);
  EXPECT_EQ(session.placements()[0].delegate, "Fake");
  EXPECT_EQ(session.placements()[1].ran_on, Backend::kCpu);
  EXPECT_EQ(session.placements()[2].ran_on, Backend::kCoreMl);
}

TEST_F(Delegated, RestoresTypesAndRanksAtTheEdge) {
  Session session = start(partitioned(model_of(R"(
      input count: i64[]
      input mask: bool[2]
      input deep: u8[2,3,1,2,1,2]
      input half: f16[]
      output a = add(count, i64[] {1}) @ "delegated"
      output b = not(mask) @ "delegated"
      output c = add(deep, deep) @ "delegated"
      output d = neg(half) @ "delegated")")),
                          true);
  expect_right(session, random_inputs(session.function().graph));
  EXPECT_EQ(port_shape({2, 3, 1, 2, 1, 2}), (Ints{6, 1, 2, 1, 2}));
}

TEST_F(Delegated, KeepsAnIntegerThatWouldNotSurviveNarrowingOnTheCpu) {
  const Program program = partitioned(model_of(R"(
      input x: i64[2]
      output y = neg(x) @ "delegated")"));
  expect_fallback(program, {tensor("i64[2] {1, 2147483648}")}, "outside the range of i32");
  EXPECT_EQ(fake->calls, 0);

  Session session = start(program, true);
  expect_right(session, {tensor("i64[2] {1, 2147483647}")});
}

TEST_F(Delegated, KeepsAnIntegerBeyondItsPortsLimitOnTheCpu) {
  const Model model = model_of(R"(
      input x: i64[1]
      output y = mul(x, x) @ "delegated")");
  Partitions partitions = partitioned(model.clone()).partitions();
  partitions[0].variants[0].inputs[0].limit = 46340;
  expect_fallback(Program(model.clone(), {partitions}), {tensor("i64[1] {-46341}")},
                  "beyond 46340");
}

TEST_F(Delegated, PicksTheVariantForTheSizesAndLoadsItOnce) {
  std::vector<int64_t> loaded;
  fake->on_load = [&](const Variant& variant) { loaded.push_back(variant.sizes[0].min); };
  const Program program = partitioned(model_of(kSandwich), {{{"n", 2, 2}}, {{"n", 4, 6}}});
  Session session = start(program);
  EXPECT_EQ(loaded, (std::vector<int64_t>{2, 2}));
  for (const int64_t n : {4, 3, 2, 7, 6, 1}) {
    expect_right(session, rows(n));
    const bool compiled = n == 2 || n == 4 || n == 6;
    EXPECT_EQ(session.placements()[2].ran_on, compiled ? Backend::kCoreMl : Backend::kCpu) << n;
    EXPECT_EQ(session.placements()[2].reason.empty(), compiled) << n;
  }
  EXPECT_EQ(loaded, (std::vector<int64_t>{2, 2, 4, 4}));
  expect_fallback(program, rows(3), "not compiled for these sizes: 'x' [3,3]");
}

TEST_F(Delegated, NeverPassesAnEmptyTensor) {
  expect_fallback(sandwich, rows(0), "'x' is empty");
  EXPECT_EQ(fake->calls, 0);
}

TEST_F(Delegated, FallsBackWhenTheDelegateIsUnavailable) {
  fake->unavailable = "Core ML needs macOS 14; this is 13.2";
  expect_fallback(sandwich, rows(2), *fake->unavailable);
  EXPECT_EQ(fake->loads, 0);
}

TEST_F(Delegated, FallsBackWhenThereIsNoDelegate) {
  Session session(sandwich, {.threads = 1, .delegates = {}});
  expect_right(session, rows(2));
  EXPECT_THAT(session.placements()[0].reason, HasSubstr("no Core ML delegate"));
}

TEST_F(Delegated, ABackEndThatIsSwitchedOffIsNoErrorEvenWhenStrict) {
  Session session(sandwich, {.threads = 1, .backends = {}, .delegates = {fake}, .strict = true});
  expect_right(session, rows(2));
  EXPECT_EQ(fake->loads, 0);
  EXPECT_THAT(session.placements()[0].reason, HasSubstr("switched off"));
}

TEST_F(Delegated, FallsBackWhenLoadingFailsAndDoesNotLoadAgain) {
  fake->on_load = [](const Variant&) { throw Error("error -14"); };
  Session session = start(sandwich);
  expect_right(session, rows(2));
  expect_right(session, rows(3));
  EXPECT_EQ(fake->loads, 2);
  expect_fallback(sandwich, rows(2), "Fake failed to load it: error -14");
}

TEST_F(Delegated, FallsBackForOneCallWhateverIsThrown) {
  fake->after_run = [](std::span<Tensor>) { throw 42; };
  expect_fallback(sandwich, rows(2), "Fake failed: an unknown exception");
  fake->after_run = [](std::span<Tensor>) { throw std::runtime_error("out of memory"); };
  expect_fallback(sandwich, rows(2), "Fake failed: out of memory");

  Session session = start(sandwich);
  expect_right(session, rows(2));
  fake->after_run = nullptr;
  expect_right(session, rows(2));
  EXPECT_EQ(session.placements()[0].ran_on, Backend::kCoreMl);
}

TEST_F(Delegated, RejectsAnOutputOfTheWrongSizeOrType) {
  for (const Tensor& wrong :
       {Tensor::full(DType::kF32, {2, 4}, 0), Tensor::full(DType::kF32, {5}, 0),
        Tensor::full(DType::kF32, {3, 2}, 0), Tensor::full(DType::kI32, {2, 3}, 0), Tensor()}) {
    fake->after_run = [&](std::span<Tensor> outputs) { outputs[0] = wrong; };
    expect_fallback(sandwich, rows(2),
                    "Fake returned " + (wrong.defined() ? to_string(wrong) : "nothing"));
  }
}

TEST_F(Delegated, AcceptsAnotherRankOrWidth) {
  fake->after_run = [](std::span<Tensor> outputs) {
    outputs[0] = outputs[0].cast(DType::kF64).reshaped({1, 1, 1, 2, 3});
  };
  Session session = start(sandwich, true);
  expect_right(session, rows(2));
}

TEST_F(Delegated, AcceptsFloatsForIntegersOnlyIfTheyAreWhole) {
  const Program program = partitioned(model_of(R"(
      input x: i64[1]
      output y = neg(x) @ "delegated")"));
  const Tensors inputs = {tensor("i64[1] {3}")};
  fake->after_run = [](std::span<Tensor> outputs) { outputs[0] = outputs[0].cast(DType::kF32); };
  Session session = start(program, true);
  expect_right(session, inputs);
  fake->after_run = [](std::span<Tensor> outputs) { outputs[0] = tensor("f32[1] {-3.5}"); };
  expect_fallback(program, inputs, "Fake returned f32[1]");
}

TEST_F(Delegated, ChecksAssertionsBeforeAnyPartitionAndGivesOutputsThatNoneMakes) {
  Session session = start(partitioned(model_of(R"(
      input x: f32[n,3]
      size = dim_tensor(values=[n], shape=[]) @ "unlisted"
      short = less(size, i64[] {4}) @ "unlisted"
      assert(short, message="too long") @ "unlisted"
      output y = neg(x) @ "delegated"
      output size
      output same = x
      output fixed = f32[2] {1, 2})")),
                          true);
  EXPECT_TRUE(refuses([&] { session.run(rows(4)); }, "too long"));
  EXPECT_EQ(fake->calls, 0);
  expect_right(session, rows(3));
}

TEST_F(Delegated, CarriesASizeThatDataDecidesToLaterPartitions) {
  Session session = start(partitioned(model_of(R"(
      input x: f32[4]
      positive = greater(x, f32[] {0}) @ "delegated"
      found = non_zero(positive, count=k)
      doubled = neg(x) @ "delegated"
      output y = gather(doubled, found))")),
                          true);
  expect_right(session, {tensor("f32[4] {1, -1, 2, 3}")});
  expect_right(session, {tensor("f32[4] {-1}")});
  expect_right(session, {tensor("f32[4] {1, -1, -2, -3}")});
}

TEST_F(Delegated, KeepsStateBetweenRunsUntilItIsReset) {
  for (const Program& program : {Program(counter()), partitioned(counter())}) {
    Session session = start(program, true);
    const auto step = [&](int64_t row) {
      return session.run(Tensors{Tensor::of<int64_t>({}, {row})});
    };
    EXPECT_EQ(step(0).size(), 1);
    EXPECT_TRUE(agree(step(1)[0], tensor("f32[2] {-14, -26}")));
    EXPECT_THROW(step(9), Error);
    EXPECT_TRUE(agree(step(2)[0], tensor("f32[2] {-19, -32}")));
    session.reset_state();
    EXPECT_TRUE(agree(step(0)[0], tensor("f32[2] {-11, -22}")));
  }
}

TEST_F(Delegated, ARepeatedRunAllocatesNothing) {
  fake->computes = false;
  const Tensors step = {tensor("i64[] {1}")};
  const Program narrowing = partitioned(model_of(R"(
      input x: i64[]
      output y = neg(x) @ "delegated")"));
  const std::pair<Program, Tensors> cases[] = {{sandwich, rows(4)},
                                               {Program(model_of(kSandwich)), rows(4)},
                                               {narrowing, step},
                                               {partitioned(counter()), step}};
  for (const auto& [program, inputs] : cases) {
    Session session = start(program, true);
    for (int i = 0; i < 3; ++i) session.run(inputs);
    EXPECT_EQ(bytes_allocated_by([&, &inputs = inputs] {
                for (int i = 0; i < 3; ++i) session.run(inputs);
              }),
              0);
  }
}

TEST_F(Delegated, NeverOverwritesAResultThatTheCallerKeeps) {
  for (const Program& program : {sandwich, Program(model_of(kSandwich))}) {
    Session session = start(program);
    const Tensor kept = session.run(rows(2))[0];
    const Tensor copy = kept.clone();
    const Tensors expected =
        eval::run(session.function().graph, eval::run(session.function().graph, {&kept, 1}));
    EXPECT_TRUE(agree(session.run(session.run({&kept, 1}))[0], expected[0]));
    EXPECT_TRUE(identical(kept, copy));
  }
}

TEST_F(Delegated, ProfilesDelegatesAndKernelsInOrder) {
  Session session = start(sandwich);
  Profile profile;
  session.run(rows(2), &profile);
  session.run(rows(2), &profile);
  ASSERT_EQ(profile.size(), 3);
  EXPECT_EQ(profile[0].kernel, "Fake");
  EXPECT_EQ(profile[0].flops, 6);
  EXPECT_NE(profile[1].kernel, "Fake");
  EXPECT_LE(profile[0].start_seconds, profile[1].start_seconds);
  EXPECT_LE(profile[1].start_seconds, profile[2].start_seconds);
}

TEST_F(Delegated, ManyThreadsShareOneProgram) {
  const Program program = partitioned(model_of(R"(
      input x: f32[n,3]
      a = linear(x, f32[40,3] {random 1}, f32[40] {random 2})
      b = tanh(a) @ "delegated"
      output y = linear(b, f32[20,40] {random 3}, f32[20] {random 4}))"));
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 6; ++thread) {
    threads.emplace_back([&, thread] {
      Session session = start(program, true);
      for (int run = 0; run < 10; ++run) expect_right(session, rows(1 + (thread + run) % 4));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(fake->calls, 60);
}

TEST(Session, HoldsNoMemoryOfTheCallersAfterARun) {
  Model model = model_of(R"(
      input x: f32[2]
      input last: f32[2]
      output y = last
      output next = x)");
  model.functions[0].initial_state = {tensor("f32[2] {0}")};
  Session session(Program(std::move(model)), {.threads = 1});

  const auto memory = std::make_shared<std::array<float, 2>>(std::array{1.f, 2.f});
  session.run(Tensors{Tensor::view(DType::kF32, {2}, memory->data(), memory)});
  EXPECT_EQ(memory.use_count(), 1);
  memory->fill(9);
  EXPECT_TRUE(agree(session.run(Tensors{tensor("f32[2] {3}")})[0], tensor("f32[2] {1, 2}")));
}

TEST(Session, TakesInputsByNameAndSaysWhatIsWrongWithThem) {
  Session session(Program(model_of(R"(
      input a: f32[1]
      input b: f32[1]
      output difference = sub(a, b))")),
                  {.threads = 1});
  const Tensor one = tensor("f32[1] {1}");
  const NamedTensors outputs = session.run(NamedTensors{{"b", one}, {"a", tensor("f32[1] {5}")}});
  EXPECT_EQ(outputs.at(0).name, "difference");
  EXPECT_TRUE(agree(outputs[0].tensor, tensor("f32[1] {4}")));

  const auto refused = [&](const auto& inputs, std::string_view text) {
    return refuses([&] { session.run(inputs); }, text);
  };
  EXPECT_TRUE(refused(NamedTensors{{"a", one}}, "'b' is missing"));
  EXPECT_TRUE(refused(NamedTensors{{"a", one}, {"a", one}}, "'a' is given twice"));
  EXPECT_TRUE(refused(NamedTensors{{"c", one}}, "takes 'a' f32[1], 'b' f32[1]"));
  EXPECT_TRUE(refused(Tensors{one}, "was given 1 input"));
  EXPECT_TRUE(refused(Tensors{one, Tensor()}, "'b' holds nothing"));
  EXPECT_TRUE(refused(Tensors{one, tensor("i32[1] {1}")}, "i32[1]"));
  EXPECT_TRUE(refused(Tensors{one, tensor("f32[2] {1}")}, "f32[2]"));
}

TEST(Session, RunsTheFunctionThatIsNamed) {
  Model model = model_of("input x: f32[]\n output y = neg(x)");
  model.functions.push_back(std::move(model_of("input x: f32[]\n output y = abs(x)").functions[0]));
  model.functions[1].name = "decode";
  const Program program(std::move(model));
  const Tensors two = {tensor("f32[] {2}")};
  EXPECT_EQ(Session(program).run(two)[0].at(0), -2);
  EXPECT_EQ(Session(program, {.function = "decode"}).run(two)[0].at(0), 2);
  EXPECT_TRUE(refuses([&] { Session(program, {.function = "encode"}); }, "has 'main', 'decode'"));
}

TEST(Program, RefusesPartitionsThatCannotRun) {
  const auto refused = [](const Partitions& partitions, std::string_view text) {
    const auto chain = "input x: f32[2]\n a = neg(x)\n output y = sin(a)";
    return refuses([&] { Program(model_of(chain), {partitions}); }, text);
  };
  EXPECT_TRUE(refused({{.nodes = {2}}, {.nodes = {1}}}, "would run before"));
  EXPECT_TRUE(refused({{.nodes = {1}}}, "would run before"));
  EXPECT_TRUE(refused({{.nodes = {1, 2}}, {.nodes = {2}}}, "cannot hold node 2"));
  EXPECT_TRUE(refused({{.nodes = {0, 1, 2}}}, "cannot hold node 0"));
  EXPECT_TRUE(refused({{.nodes = {1, 2, 3}}}, "cannot hold node 3"));
  EXPECT_TRUE(refused({{Backend::kCoreMl, {1, 2}}}, "0 variants"));
  EXPECT_TRUE(refused({{Backend::kCoreMl, {1, 2}, {}, {Variant{}}}}, "a variant has 0 inputs"));
}

}  // namespace
}  // namespace pippin::test
