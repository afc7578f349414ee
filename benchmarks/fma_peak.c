// Prints the GFLOP/s that one core reaches on nothing but f32 multiply-adds.
// Build with: cc -O2 -march=native -ffp-contract=fast
#include <stdio.h>
#include <time.h>

// Enough independent sums to fill the pipelines, and few enough to stay in registers.
#if defined(__AVX512F__)
enum { kLanes = 16, kSums = 24 };
#elif defined(__AVX__)
enum { kLanes = 8, kSums = 12 };
#elif defined(__aarch64__)
enum { kLanes = 4, kSums = 24 };
#else
enum { kLanes = 4, kSums = 12 };
#endif
enum { kSteps = 100000, kTrials = 1000 };

typedef float Vec __attribute__((vector_size(kLanes * sizeof(float))));
static volatile Vec opaque;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(void) {
  double fastest = 1e9;
  for (int trial = 0; trial < kTrials; ++trial) {
    const double start = seconds();
    const Vec factor = opaque;
    Vec sums[kSums];
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) sums[i] = opaque;
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
      for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
    }
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) opaque = sums[i];
    const double elapsed = seconds() - start;
    if (elapsed < fastest) fastest = elapsed;
  }
  printf("%.1f\n", 2.0 * kLanes * kSums * kSteps / fastest / 1e9);
  return 0;
}
