// Launches one graph again and again, and uploads floats between the launches.
// usage: triggers LAUNCHES MEBIBYTES [LAUNCH:BUFFER:VALUE | download | crash]...
// The graph adds 1 to `count`, copies the first float of `a` and of `b` to their second, and faults
// if the first of `weights` is 666. That buffer has the given size.
#include <cuda.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static CUmodule module;
static CUstream stream;

static void launch(const char *name, CUdeviceptr pointer, float value) {
  CUfunction function;
  cuModuleGetFunction(&function, module, name);
  cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&pointer, &value}, NULL);
}

int main(int count, char **arguments) {
  CUdeviceptr counter, a, b, weights;
  CUgraph graph;
  CUgraphExec executable;
  cuInit(0), cuStreamCreate(&stream, 0), cuModuleLoadData(&module, "");
  cuMemAlloc(&counter, 16), cuMemAlloc(&a, 32), cuMemAlloc(&b, 48);
  cuMemAlloc(&weights, ((size_t)atoi(arguments[2]) << 20) + 64);
  cuStreamBeginCapture(stream, 0);
  launch("_Z3addPff", counter, 1), launch("copy", a, 0), launch("copy", b, 0);
  launch("fault", weights, 666);
  cuStreamEndCapture(stream, &graph), cuGraphInstantiateWithFlags(&executable, graph, 0);
  int downloads = 0, crashes = 0;
  for (int number = 1; number <= atoi(arguments[1]); number++) {
    for (char **word = arguments + 3; word < arguments + count; word++) {
      int when;
      char buffer;
      float value;
      downloads |= !strcmp(*word, "download"), crashes |= !strcmp(*word, "crash");
      if (sscanf(*word, "%d:%c:%f", &when, &buffer, &value) == 3 && when == number)
        cuMemcpyHtoDAsync(buffer == 'a' ? a : buffer == 'b' ? b : weights, &value, 4, stream);
    }
    cuGraphLaunch(executable, stream);
    if (downloads) cuMemcpyDtoHAsync(&(float){0}, a + 4, 4, stream);
    if (cuStreamSynchronize(stream)) return 1;
  }
  return crashes && raise(SIGKILL);
}
