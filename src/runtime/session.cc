#include "runtime/session.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <optional>
#include <set>

#include "base/require.h"
#include "base/thread_pool.h"
#include "eval/compare.h"
#include "eval/random_streams.h"
#include "ir/cost.h"
#include "runtime/delegate_runner.h"
#include "runtime/stages.h"

namespace pippin {
namespace {

using Clock = std::chrono::steady_clock;

// One graph that the session runs: the whole function, its entry, or a partition.
struct Step {
  const Graph* graph = nullptr;
  std::vector<int> input_slots;
  std::vector<int> output_slots;
  int partition = -1;

  std::optional<DelegateRunner> delegate;
  std::string delegate_name;
  std::unique_ptr<cpu::Executor> cpu;  // Made when it is first needed.

  Tensors inputs;
  // With state, one run's outputs are the next one's inputs, so runs alternate between two sets.
  Tensors outputs[2];
};

std::vector<int> ids_of(const Values& values) {
  std::vector<int> ids;
  for (const Value& value : values) ids.push_back(value.id());
  return ids;
}

std::vector<int> ids_of(const std::vector<NamedValue>& values) {
  std::vector<int> ids;
  for (const NamedValue& named : values) ids.push_back(named.value.id());
  return ids;
}

std::string describe(std::span<const NamedValue> inputs) {
  std::vector<std::string> lines;
  for (const auto& [name, value] : inputs) {
    lines.push_back(fmt::format("{} {}", quote(name), value.type()));
  }
  return lines.empty() ? "no input" : join(lines);
}

void release(Tensors& tensors) { std::fill(tensors.begin(), tensors.end(), Tensor()); }

}  // namespace

struct Session::State {
  State(Program compiled, SessionOptions chosen)
      : program(std::move(compiled)),
        options(std::move(chosen)),
        index(program.function_index(options.function)),
        function(program.model().functions[index]),
        state(function.initial_state),
        slots(function.graph.value_count()) {
    require(options.threads >= 0, "a session cannot have {} threads", options.threads);
    std::vector<const Delegate*> delegates;
    for (const Partition& partition : program.partitions(index)) {
      placements.push_back({.compiled_for = partition.backend});
      delegates.push_back(find_delegate(static_cast<int>(delegates.size())));
    }
    if (std::count(delegates.begin(), delegates.end(), nullptr) < std::ssize(delegates)) {
      add_stages(delegates);
    } else {  // As one graph, the CPU can fuse and plan across the cuts.
      add_step(function.graph, ids_of(function.graph.inputs()), ids_of(function.graph.outputs()));
    }
  }

  Step& add_step(const Graph& graph, std::vector<int> inputs, std::vector<int> outputs) {
    Step& step = steps.emplace_back();
    step.graph = &graph;
    step.input_slots = std::move(inputs);
    step.output_slots = std::move(outputs);
    step.inputs.resize(step.input_slots.size());
    return step;
  }

  void add_stages(const std::vector<const Delegate*>& delegates) {
    const Stages& stages = program.stages(index);
    if (const Stage& entry = stages.entry; !entry.graph.nodes().empty()) {
      add_step(entry.graph, ids_of(entry.inputs), ids_of(entry.outputs));
    }
    for (int i = 0; i < std::ssize(delegates); ++i) {
      const Stage& stage = stages.partitions[i];
      Step& step = add_step(stage.graph, ids_of(stage.inputs), ids_of(stage.outputs));
      step.partition = i;
      if (!delegates[i]) continue;
      step.delegate_name = delegates[i]->name();
      step.delegate.emplace(*delegates[i], stage.graph, program.partitions(index)[i].variants);
      place(step, step.delegate->load_failure());
    }
  }

  // Null if the partition will always run on the CPU.
  const Delegate* find_delegate(int partition) {
    const Backend backend = placements[partition].compiled_for;
    if (backend == Backend::kCpu) return nullptr;
    if (std::count(options.backends.begin(), options.backends.end(), backend) == 0) {
      placements[partition].reason = fmt::format("{} is switched off", display_name(backend));
      return nullptr;
    }
    for (const auto& delegate : options.delegates) {
      if (!delegate || delegate->backend() != backend) continue;
      const std::optional<std::string> reason = delegate->unavailable_reason();
      if (!reason) return delegate.get();
      fall_back(partition, *reason);
      return nullptr;
    }
    fall_back(partition, fmt::format("there is no {} delegate here", display_name(backend)));
    return nullptr;
  }

  void fall_back(int partition, const std::string& reason) {
    Placement& placement = placements[partition];
    placement.ran_on = Backend::kCpu;
    placement.delegate.clear();
    placement.reason = reason;
    require(!options.strict,
            "partition {} cannot run on {}: {}\n"
            "  help: a session that is not strict would run it on the CPU",
            partition, display_name(placement.compiled_for), reason);
  }

  void place(const Step& step, const std::optional<std::string>& refusal) {
    if (refusal) return fall_back(step.partition, *refusal);
    Placement& placement = placements[step.partition];
    placement.ran_on = placement.compiled_for;
    placement.delegate = step.delegate_name;
    placement.reason.clear();
  }

  bool has_last_types() const {
    if (!last_types) return false;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& [dtype, shape] = (*last_types)[i];
      if (arguments[i].dtype() != dtype || arguments[i].shape() != shape) return false;
    }
    return true;
  }

  void bind(std::span<const Tensor> inputs) {
    const std::span<const NamedValue> expected = function.inputs();
    if (inputs.size() != expected.size()) {
      fail("the model was given {}, but takes {}", count_of(inputs.size(), "input"),
           describe(expected));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined()) fail("input {} holds nothing", quote(expected[i].name));
    }
    arguments.assign(inputs.begin(), inputs.end());
    arguments.insert(arguments.end(), state.begin(), state.end());

    if (!has_last_types()) {
      last_types.reset();
      input_bindings.clear();
      bind_inputs(function.graph, arguments, input_bindings);
      std::vector<std::pair<DType, Ints>> types;
      for (const Tensor& tensor : arguments) types.emplace_back(tensor.dtype(), tensor.shape());
      last_types = std::move(types);  // Whole or not at all, even if memory runs out.
    }
    if (bindings != input_bindings) bindings = input_bindings;
    for (size_t i = 0; i < arguments.size(); ++i) {
      slots[function.graph.inputs()[i].value.id()] = arguments[i];
    }
  }

  double seconds_since_start() const {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  bool run_on_delegate(Step& step, Profile* profile) {
    const double begin = profile ? seconds_since_start() : 0;
    const auto refusal = step.delegate->run(step.inputs, step.outputs[parity], bindings);
    place(step, refusal);
    if (refusal) return false;
    if (profile) {
      const double seconds = seconds_since_start() - begin;
      double flops = 0;
      for (const Node node : step.graph->nodes()) flops += estimate_flops(node, bindings);
      profile->push_back(
          {nullptr, step.delegate_name, begin, seconds, static_cast<int64_t>(flops)});
    }
    return true;
  }

  void run_on_cpu(Step& step, Profile* profile) {
    if (!pool) pool = std::make_shared<ThreadPool>(options.threads);
    if (!step.cpu) {
      step.cpu = std::make_unique<cpu::Executor>(*step.graph, pool, program.weight_cache());
    }
    if (!profile) return step.cpu->run(step.inputs, step.outputs[parity], bindings);

    const double begin = seconds_since_start();
    Profile part;
    step.cpu->run(step.inputs, step.outputs[parity], bindings, &part);
    for (cpu::StepProfile& entry : part) {
      entry.start_seconds += begin;
      profile->push_back(std::move(entry));
    }
  }

  void run_step(Step& step, Profile* profile) {
    for (size_t i = 0; i < step.inputs.size(); ++i) step.inputs[i] = slots[step.input_slots[i]];
    const bool delegated = step.delegate && (!on_trial || backend_of(step) == on_trial);
    if (!delegated || !run_on_delegate(step, profile)) run_on_cpu(step, profile);
    for (size_t i = 0; i < step.output_slots.size(); ++i) {
      slots[step.output_slots[i]] = step.outputs[parity][i];
    }
  }

  void collect_outputs(size_t input_count) {
    for (const auto& [name, value] : function.graph.outputs()) {
      const Tensor& output = slots[value.id()];
      // The caller may change or free an input's memory once the run is over.
      const bool borrowed =
          std::any_of(arguments.begin(), arguments.begin() + input_count,
                      [&](const Tensor& input) { return shares_memory(output, input); });
      results.push_back(borrowed ? output.clone() : output);
    }
    if (state.empty()) return;
    std::move(results.end() - state.size(), results.end(), state.begin());
    results.resize(results.size() - state.size());
    parity ^= 1;
  }

  void release_inputs() {
    arguments.clear();
    for (const auto& [name, value] : function.graph.inputs()) slots[value.id()] = Tensor();
    for (Step& step : steps) {
      release(step.inputs);
      for (const int slot : step.output_slots) slots[slot] = Tensor();
    }
  }

  void run(std::span<const Tensor> inputs, Profile* profile) {
    if (profile) {
      profile->clear();
      start = Clock::now();
    }
    bind(inputs);
    const eval::DrawFrom noise(random_streams);
    results.clear();  // Not earlier: `inputs` may be this very list.
    try {
      for (Step& step : steps) run_step(step, profile);
    } catch (const Error& error) {
      fail("{}{}", error.what(), describe_open_inputs());
    }
    collect_outputs(inputs.size());
  }

  // The sizes that the caller chose, which may be what a node could not take.
  std::string describe_open_inputs() const {
    std::string text;
    for (size_t i = 0; i < function.inputs().size(); ++i) {
      const auto& [name, value] = function.inputs()[i];
      if (value.shape().is_static()) continue;
      text += fmt::format("\n  input {} was {}", quote(name), arguments[i]);
    }
    return text;
  }

  Backend backend_of(const Step& step) const { return placements[step.partition].compiled_for; }

  std::optional<std::string> find_wrong_output(const TestCase& test) {
    const eval::FixedNoise noise;
    run(test.inputs, nullptr);
    release_inputs();
    state = function.initial_state;
    for (size_t i = 0; i < results.size(); ++i) {
      const Comparison result = compare(function.outputs()[i].name, results[i], test.outputs.at(i));
      if (!result.ok()) return fmt::format("output {}: {}", quote(result.name), result.problem);
    }
    return std::nullopt;
  }

  // Each back end is tried with all else on the CPU, so that the fault is surely its own.
  void self_check() {
    require(!function.test_cases.empty(),
            "the self-check needs a bundled case\n  help: compile with --bundle inputs.npz");
    std::set<Backend> backends;
    for (const Step& step : steps) {
      if (step.delegate) backends.insert(backend_of(step));
    }
    for (const Backend backend : backends) {
      on_trial = backend;
      const std::optional<std::string> fault = find_wrong_output(function.test_cases.front());
      for (Step& step : steps) {
        if (!fault || !step.delegate || backend_of(step) != backend) continue;
        step.delegate.reset();
        fall_back(step.partition,
                  fmt::format("{} failed the self-check: {}", step.delegate_name, *fault));
      }
    }
    on_trial.reset();
  }

  const Program program;
  const SessionOptions options;
  const int index;
  const Function& function;

  std::shared_ptr<ThreadPool> pool;
  std::deque<Step> steps;
  std::vector<Placement> placements;
  Tensors state;
  eval::RandomStreams random_streams;
  int parity = 0;
  std::optional<Backend> on_trial;  // During the self-check, the only delegate in use.

  // Binding allocates, so it is skipped while the inputs keep their types.
  std::optional<std::vector<std::pair<DType, Ints>>> last_types;
  Bindings input_bindings;

  // Of the current run.
  Clock::time_point start;
  Bindings bindings;
  Tensors arguments;  // The caller's inputs, then the state.
  Tensors slots;      // The values that pass between steps, by id.
  Tensors results;
};

Session::Session(Program program, SessionOptions options)
    : state_(std::make_unique<State>(std::move(program), std::move(options))) {
  if (state_->options.self_check) state_->self_check();
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const Program& Session::program() const { return state_->program; }
const Function& Session::function() const { return state_->function; }
const Tensors& Session::state() const { return state_->state; }
void Session::reset_state() { state_->state = function().initial_state; }
const std::vector<Placement>& Session::placements() const { return state_->placements; }

std::string Session::describe_devices(int partition) const {
  for (const Step& step : state_->steps) {
    if (step.partition == partition && step.delegate) return step.delegate->describe_devices();
  }
  return "CPU";
}

const Tensors& Session::run(std::span<const Tensor> inputs, Profile* profile) {
  try {
    state_->run(inputs, profile);
  } catch (...) {
    state_->release_inputs();
    throw;
  }
  state_->release_inputs();
  return state_->results;
}

NamedTensors Session::run(const NamedTensors& inputs, Profile* profile) {
  const std::span<const NamedValue> expected = function().inputs();
  const auto refuse = [&](std::string_view name, std::string_view fault) {
    fail("input {} {}\n  help: the model takes {}", quote(name), fault, describe(expected));
  };
  Tensors ordered(expected.size());
  for (const NamedTensor& input : inputs) {
    const auto match = std::find_if(expected.begin(), expected.end(),
                                    [&](const NamedValue& v) { return v.name == input.name; });
    if (match == expected.end()) refuse(input.name, "is not one of the model's");
    Tensor& place = ordered[match - expected.begin()];
    if (place.defined()) refuse(input.name, "is given twice");
    place = input.tensor;
  }
  for (size_t i = 0; i < ordered.size(); ++i) {
    if (!ordered[i].defined()) refuse(expected[i].name, "is missing");
  }

  NamedTensors named;
  for (const Tensor& output : run(ordered, profile)) {
    named.push_back({function().outputs()[named.size()].name, output});
  }
  return named;
}

}  // namespace pippin
