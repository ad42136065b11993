/* timed M N FRAMES LAM STEPS RATE: reads Phi and the frames, and writes each push's nanoseconds. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "pylca.h"

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

int main(int count, char** arguments) {
  if (count != 7) return 2;
  const size_t length = atol(arguments[1]), atoms = atol(arguments[2]), frames = atol(arguments[3]);
  const size_t entries = length * (atoms + frames);
  float *data = malloc(entries * sizeof *data), *codes = malloc(atoms * sizeof *codes);
  int64_t* times = malloc(frames * sizeof *times);
  if (fread(data, sizeof *data, entries, stdin) != entries) return 2;

  const pylca_network_spec spec = {
      .length = length, .atoms = atoms, .Phi = data, .lam = atof(arguments[4])};
  const pylca_stream_spec settings = {.steps = atol(arguments[5]), .rate = atof(arguments[6])};
  pylca_network* network;
  pylca_stream* stream;
  if (pylca_network_create(&spec, &network)) return 1;
  const size_t bytes = pylca_stream_bytes(network, &settings);
  if (pylca_stream_init(network, &settings, malloc(bytes), bytes, &stream)) return 1;
  for (size_t row = 0; row < frames; ++row) {
    const int64_t start = now();
    if (pylca_stream_push_f32(stream, data + length * (atoms + row), codes)) return 1;
    times[row] = now() - start;
  }
  return fwrite(times, sizeof *times, frames, stdout) != frames;
}
