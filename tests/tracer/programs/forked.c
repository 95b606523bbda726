// Launches 20 times: 10 µs, then 100 µs beside a child graph of 20 and 30 µs, then 40 µs.
// Before launch 10, the last kernel is updated to 50 µs.
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>

uint64_t fake_work_done(void);
static CUfunction spin;
#define SPIN(time) &(CUDA_KERNEL_NODE_PARAMS){spin, 1, 1, 1, 1, 1, 1, 0, (void *[]){&(int){time}}}

int main(void) {
  CUmodule module;
  CUgraph graph, inner;
  CUgraphExec executable;
  CUgraphNode first, last, branches[2];
  cuInit(0);
  cuModuleLoadData(&module, "");
  cuModuleGetFunction(&spin, module, "spin");
  cuGraphCreate(&inner, 0);
  cuGraphAddKernelNode(&first, inner, NULL, 0, SPIN(20));
  cuGraphAddKernelNode(&last, inner, &first, 1, SPIN(30));
  cuGraphCreate(&graph, 0);
  cuGraphAddKernelNode(&first, graph, NULL, 0, SPIN(10));
  cuGraphAddKernelNode(&branches[0], graph, &first, 1, SPIN(100));
  cuGraphAddChildGraphNode(&branches[1], graph, &first, 1, inner);
  cuGraphAddKernelNode(&last, graph, branches, 2, SPIN(40));
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  for (int launch = 1; launch <= 20; launch++) {
    if (launch == 10) cuGraphExecKernelNodeSetParams(executable, last, SPIN(50));
    cuGraphLaunch(executable, NULL);
  }
  printf("work=%d\n", (int)fake_work_done());
}
