// Launches a graph once for each line on stdin.
#include <cuda.h>
#include <stdio.h>

int main(void) {
  CUgraph graph;
  CUgraphExec executable;
  char line[8];
  cuInit(0);
  cuGraphCreate(&graph, 0);
  cuGraphInstantiateWithFlags(&executable, graph, 0);
  while (fgets(line, sizeof line, stdin)) {
    cuGraphLaunch(executable, NULL);
    puts("launched");
    fflush(stdout);
  }
}
