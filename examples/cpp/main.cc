// Runs a program on inputs full of ones, and prints the start of each output.
#include <pippin/runtime.h>

#include <algorithm>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 2) throw pippin::Error("usage: run_program MODEL.pippin");
  pippin::Session session(pippin::Program::load(argv[1]));

  pippin::NamedTensors inputs;
  for (const auto& [name, value] : session.function().inputs()) {
    pippin::Ints shape;
    for (const pippin::Dim& size : value.shape()) {
      shape.push_back(size.is_static() ? size.value() : std::max<int64_t>(size.lower_bound(), 1));
    }
    inputs.push_back({name, pippin::Tensor::full(value.dtype(), shape, 1)});
  }

  for (const auto& [name, tensor] : session.run(inputs)) {
    std::printf("%s %s", name.c_str(), to_string(tensor).c_str());
    for (int64_t i = 0; i < std::min<int64_t>(tensor.size(), 4); ++i)
      std::printf(" %g", tensor.at(i));
    std::printf("\n");
  }
  for (const pippin::Placement& placement : session.placements()) {
    if (!placement.reason.empty()) std::printf("ran on the CPU: %s\n", placement.reason.c_str());
  }
  return 0;
} catch (const pippin::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
