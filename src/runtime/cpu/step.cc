#include "runtime/cpu/step.h"

#include <algorithm>

namespace pippin::cpu {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, and denormals are zero.
uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = 1 << 24;  // FPCR.FZ
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kFlushBits = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
#endif

}  // namespace

FlushDenormals::FlushDenormals() : saved_(float_mode()) {
  if (~saved_ & kFlushBits) set_float_mode(saved_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  if (~saved_ & kFlushBits) set_float_mode(saved_);
}

void Step::allow_in_place(const View& result, const View& operand) {
  if (operand.offset != result.offset || operand.shape != result.shape) return;
  const Loops loops({result, operand}, result.order(), 0);
  if (loops.strides[0] == loops.strides[1]) in_place.emplace_back(result.buffer, operand.buffer);
}

int64_t task_count(int threads, int64_t units, int64_t cycles) {
  // A shorter task costs more to hand over, with its data, than it saves.
  constexpr int64_t kMinTaskCycles = 6000;
  // More tasks than threads let the others make up for one that is slow or late.
  constexpr int kTasksPerThread = 4;
  if (threads == 1) return 1;
  const int64_t tasks =
      std::clamp<int64_t>(std::min(units, cycles / kMinTaskCycles), 1, threads * kTasksPerThread);
  return tasks < threads ? tasks : tasks / threads * threads;
}

}  // namespace pippin::cpu
