// Pippin's C API, for running .pippin programs. See docs/apis.md.
//
// A function that fails returns NULL or false, and `pippin_last_error` then says why. No exception
// crosses this interface.
#ifndef PIPPIN_PIPPIN_H
#define PIPPIN_PIPPIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Any number of threads may use a program, but only one at a time a session.
typedef struct PippinProgram PippinProgram;
typedef struct PippinSession PippinSession;

// The message of this thread's last failure. It lasts until the next.
const char* pippin_last_error(void);

// Maps the file. A session keeps its program alive, so the two may be freed in any order.
PippinProgram* pippin_program_load(const char* path);
void pippin_program_free(PippinProgram* program);

typedef enum PippinComputeUnits {
  PIPPIN_UNITS_ALL,
  PIPPIN_UNITS_CPU_ONLY,
  PIPPIN_UNITS_CPU_AND_GPU,
  PIPPIN_UNITS_CPU_AND_NEURAL_ENGINE,
} PippinComputeUnits;

// All zeros gives the defaults.
typedef struct PippinOptions {
  const char* function;  // NULL for the first.
  int32_t threads;       // 0 for every core.
  bool without_coreml;
  bool without_mps;
  bool strict;      // Falling back to the CPU is an error.
  bool self_check;  // Replays the bundled case, and drops a delegate that gets it wrong.
  PippinComputeUnits compute_units;
  const char* cache_folder;  // For compiled Core ML models; NULL for Library/Caches/pippin.
} PippinOptions;

// `options` may be NULL. This compiles for Core ML if the cache is cold, which can take seconds.
PippinSession* pippin_session_create(const PippinProgram* program, const PippinOptions* options);
void pippin_session_free(PippinSession* session);

typedef enum PippinType {
  PIPPIN_F32,
  PIPPIN_F16,
  PIPPIN_BF16,
  PIPPIN_F64,
  PIPPIN_BOOL,
  PIPPIN_I8,
  PIPPIN_U8,
  PIPPIN_I16,
  PIPPIN_U16,
  PIPPIN_I32,
  PIPPIN_U32,
  PIPPIN_I64,
  PIPPIN_U64,
} PippinType;

// A dense row-major array. It owns nothing.
typedef struct PippinTensor {
  const char* name;
  PippinType type;
  size_t rank;
  const int64_t* shape;
  const void* data;
  size_t byte_size;
} PippinTensor;

// What the model takes and gives, with no data, and -1 for a size that varies. Each list lasts as
// long as the session.
const PippinTensor* pippin_input_types(const PippinSession* session, size_t* count);
const PippinTensor* pippin_output_types(const PippinSession* session, size_t* count);

// Inputs go by name if they have names, and otherwise by position. They are not copied, and not
// used after the call. The outputs last until the session's next run, and each has memory of its
// own.
bool pippin_run(PippinSession* session, const PippinTensor* inputs, size_t input_count,
                const PippinTensor** outputs, size_t* output_count);

// Makes the run in progress, if there is one, fail before its next step, with the state as it was.
// Any thread may call this, and so may a signal handler.
void pippin_cancel(PippinSession* session);

void pippin_reset_state(PippinSession* session);

// A line for each partition: where it last ran, and why if that is not where it was compiled for.
// It lasts until the next call of this function on the session.
const char* pippin_placement_report(PippinSession* session);

// For classifiers. Turns rows of RGBA bytes into the planes of an f32[1,3,height,width], as
// (pixel / 255 - mean) / deviation. `mean` and `deviation` hold three numbers each.
void pippin_rgba_to_planes(const uint8_t* pixels, size_t width, size_t height, size_t row_bytes,
                           const float* mean, const float* deviation, float* planes);

typedef struct PippinClass {
  size_t index;
  float probability;
} PippinClass;

// Writes the best classes, by the softmax of `logits`. Returns how many: at most `limit`.
size_t pippin_top_classes(const float* logits, size_t count, PippinClass* best, size_t limit);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
