// A loop of small kernels on the CPU driver. Its arguments are words that change what it does.
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

#include "cpu_driver.h"

enum { COUNT = 64, BYTES = COUNT * sizeof(float) };

struct Arguments {
  float *out;
  const float *in;
  float factor;
};
static void run_scale(const void *packed, unsigned) {
  auto [out, in, factor] = *(const Arguments *)packed;
  for (int index = 0; index < COUNT; index++) out[index] = in[index] * factor + 1;
}
static CUfunc_st scale = {"_Z5scalePfPKff", {8, 8, 4}, run_scale};

static CUstream stream;
static char **words;

static bool has(const char *word) {
  for (char **each = words; *each; each++)
    if (!strcmp(*each, word)) return true;
  return false;
}

static void launch(CUdeviceptr out, CUdeviceptr in, float factor) {
  void *arguments[] = {&out, &in, &factor};
  cuLaunchKernel(&scale, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0);
}

int main(int, char **argv) {
  words = argv;
  bool is_eager = has("--eager") || getenv("EAGER");
  bool is_chosen_rank = !getenv("RANK") || atoi(getenv("RANK")) == 1;
  CUdeviceptr input, arena, output;
  float host[COUNT], factor = 2;
  cuStreamCreate(&stream, 0);
  cuMemAlloc(&input, BYTES), cuMemAlloc(&arena, 4 * BYTES), cuMemAlloc(&output, BYTES);
  if (has("idle")) return 3;
  auto step = [&] {
    launch(arena + BYTES, input, 3);
    launch(output, arena + BYTES, factor);  // frozen
  };

  CUgraph graph;
  CUgraphExec exec;
  if (!is_eager) {
    std::fill_n(host, COUNT, -1);
    cuMemcpyHtoDAsync(input, host, BYTES, stream);
    step();
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    step();
    cuStreamEndCapture(stream, &graph);
    cuGraphInstantiateWithFlags(&exec, graph, 0);
  }
  int seed = has("unseeded") ? getpid() : has("by_mode") ? is_eager : 0;
  if (has("stdin") && scanf("%d", &seed) != 1) return 4;
  for (int number = 1; number <= 5; number++) {
    if (number == 4 && !is_eager && has("crash")) raise(SIGKILL);
    if (number == 4 && !is_eager && has("short")) break;
    if (number == 3 && has("frozen") && is_chosen_rank) factor = 0.5;
    for (int index = 0; index < COUNT; index++) host[index] = seed + number + index / 8.f;
    bool is_skipped = !is_eager && (has("never") || (number >= 3 && has("stale")));
    if (!is_skipped) cuMemcpyHtoDAsync(input, host, BYTES, stream);
    if (is_eager)
      step();
    else
      cuGraphLaunch(exec, stream);
    cuMemcpyDtoHAsync(host, output, BYTES, stream);
    cuStreamSynchronize(stream);
    printf("%g\n", host[COUNT - 1]);
  }
}
