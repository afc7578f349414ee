// Runs a classifier on the raw floats in a file, and prints its best classes.
#include <pippin/pippin.h>
#include <stdio.h>
#include <stdlib.h>

static void check(bool ok, const char* problem) {
  if (ok) return;
  fprintf(stderr, "error: %s\n", problem ? problem : pippin_last_error());
  exit(2);
}

int main(int argc, char** argv) {
  check(argc == 3, "usage: classify MODEL.pippin INPUT.f32");
  PippinProgram* program = pippin_program_load(argv[1]);
  check(program, NULL);
  PippinSession* session = pippin_session_create(program, NULL);
  check(session, NULL);

  size_t count = 0;
  const PippinTensor* declared = pippin_input_types(session, &count);
  check(count == 1 && declared->type == PIPPIN_F32, "the model must take one f32 input");
  PippinTensor input = *declared;
  input.byte_size = sizeof(float);
  for (size_t axis = 0; axis < input.rank; ++axis) {
    check(input.shape[axis] > 0, "the input must have a fixed size");
    input.byte_size *= (size_t)input.shape[axis];
  }
  void* values = malloc(input.byte_size);
  FILE* file = fopen(argv[2], "rb");
  check(values && file && fread(values, input.byte_size, 1, file) == 1, "cannot read the input");
  fclose(file);
  input.data = values;

  const PippinTensor* outputs = NULL;
  check(pippin_run(session, &input, 1, &outputs, &count), NULL);
  check(count > 0 && outputs->type == PIPPIN_F32, "the first output must be f32");
  PippinClass best[3];
  count = pippin_top_classes(outputs->data, outputs->byte_size / sizeof(float), best, 3);
  for (size_t i = 0; i < count; ++i) printf("%zu %.3f\n", best[i].index, best[i].probability);
  printf("%s", pippin_placement_report(session));

  free(values);
  pippin_session_free(session);
  pippin_program_free(program);
  return 0;
}
