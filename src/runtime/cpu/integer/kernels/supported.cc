#include <vector>

#include "runtime/cpu/integer/kernels/integer_kernels.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace pippin::cpu {
namespace {

using Tables = std::vector<const IntegerKernels*>;

#if defined(__x86_64__)
Tables find_tables() {
  Tables tables;
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    tables.push_back(&kVnniKernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    tables.push_back(&kAvx2Kernels);
  }
  return tables;
}
#elif defined(__aarch64__)
#if defined(__APPLE__)
bool has_feature(const char* name) {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present != 0;
}
bool has_dotprod() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
bool has_i8mm() { return has_feature("hw.optional.arm.FEAT_I8MM"); }
#else
bool has_dotprod() { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
bool has_i8mm() { return getauxval(AT_HWCAP2) & HWCAP2_I8MM; }
#endif

Tables find_tables() {
  Tables tables;
  if (has_dotprod() && has_i8mm()) tables.push_back(&kMatrixKernels);
  if (has_dotprod()) tables.push_back(&kDotProductKernels);
  tables.push_back(&kNeonKernels);
  return tables;
}
#else
Tables find_tables() { return {}; }
#endif

}  // namespace

std::span<const IntegerKernels* const> supported_integer_kernels() {
  static const Tables tables = find_tables();
  return tables;
}

const IntegerKernels* fastest_integer_kernels(InstructionSet limit) {
  for (const IntegerKernels* table : supported_integer_kernels()) {
    if (table->instructions <= limit) return table;
  }
  return nullptr;
}

}  // namespace pippin::cpu
