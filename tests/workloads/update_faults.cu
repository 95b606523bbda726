// Mistakes in updating an executable graph, and healthy look-alikes.
// usage: update_faults CASE | --list. Prints each call that failed, then the value the program computed.
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#define T(call)                                                                         \
  do {                                                                                  \
    if (cudaError_t e = (call)) printf("%.*s=%d ", (int)strcspn(#call, "("), #call, e); \
  } while (0)
__global__ void add(float* p, float v) { p[threadIdx.x] += v; }

cudaStream_t s;
float *x, *y, *pinned;
cudaGraph_t chain(int n, float v = 1) {
  cudaGraph_t g;
  T(cudaStreamBeginCapture(s, cudaStreamCaptureModeGlobal));
  while (n--) add<<<1, 32, 0, s>>>(x, v);
  T(cudaStreamEndCapture(s, &g));
  return g;
}
cudaGraphExec_t make(cudaGraph_t g) {
  cudaGraphExec_t exec = nullptr;
  T(cudaGraphInstantiate(&exec, g));
  return exec;
}
void go(cudaGraphExec_t exec) {
  T(cudaGraphLaunch(exec, s));
  T(cudaStreamSynchronize(s));
}
bool update(cudaGraphExec_t exec, cudaGraph_t g) {
  cudaGraphExecUpdateResultInfo info;
  bool accepted = cudaGraphExecUpdate(exec, g, &info) == cudaSuccess;
  cudaGetLastError();
  return accepted;
}
cudaGraphNode_t first_node(cudaGraph_t g) {
  cudaGraphNode_t node;
  size_t one = 1;
  T(cudaGraphGetNodes(g, &node, &one));
  return node;
}
struct Add {
  float v;
  void* arguments[2] = {&x, &v};
  cudaKernelNodeParams params{(void*)add, dim3(1), dim3(32), 0, arguments, nullptr};
};
cudaGraph_t around(cudaGraph_t inner) {
  cudaGraph_t g;
  cudaGraphNode_t node;
  T(cudaGraphCreate(&g, 0));
  T(cudaGraphAddChildGraphNode(&node, g, nullptr, 0, inner));
  return g;
}

std::map<std::string, void (*)()> cases = {
    {"node_update_refused_ignored",
     [] {
       cudaGraph_t g;
       cudaGraphNode_t node;
       T(cudaGraphCreate(&g, 0));
       T(cudaGraphAddMemcpyNode1D(&node, g, nullptr, 0, x, y, 128, cudaMemcpyDeviceToDevice));
       auto exec = make(g);
       pinned[0] = 5;
       T(cudaGraphExecMemcpyNodeSetParams1D(exec, node, x, pinned, 128, cudaMemcpyHostToDevice));
       go(exec);
     }},
    {"node_added_after_instantiate",
     [] {
       cudaGraph_t g = chain(1);
       auto exec = make(g);
       cudaGraphNode_t first = first_node(g), node;
       Add ten{10};
       T(cudaGraphAddKernelNode(&node, g, &first, 1, &ten.params));
       go(exec);
     }},
    {"template_edited_every_step",
     [] {
       cudaGraph_t g = chain(1);
       auto exec = make(g);
       for (int step = 2; step < 7; step++) {
         Add next{(float)step};
         T(cudaGraphKernelNodeSetParams(first_node(g), &next.params));
         go(exec);
       }
     }},
    {"healthy_refusal_reinstantiated",
     [] {
       auto exec = make(chain(2));
       go(exec);
       cudaGraph_t longer = chain(3);
       if (!update(exec, longer)) exec = make(longer);
       go(exec);
     }},
    {"healthy_refusal_tries_next_executable",
     [] {
       cudaGraphExec_t cache[] = {make(chain(1)), make(chain(2))};
       for (int step = 0; step < 3; step++) {
         cudaGraph_t g = chain(step == 1 ? 2 : 1, step);
         go(cache[update(cache[0], g) ? 0 : update(cache[1], g)]);
       }
     }},
    {"healthy_template_edited_then_updated",
     [] {
       cudaGraph_t g = chain(1);
       auto exec = make(g);
       Add ten{10};
       T(cudaGraphKernelNodeSetParams(first_node(g), &ten.params));
       update(exec, g);
       go(exec);
     }},
    {"healthy_template_and_executable_edited",
     [] {
       cudaGraph_t g = chain(1);
       auto exec = make(g);
       Add ten{10};
       T(cudaGraphExecKernelNodeSetParams(exec, first_node(g), &ten.params));
       T(cudaGraphKernelNodeSetParams(first_node(g), &ten.params));
       go(exec);
     }},
    {"healthy_one_template_two_executables",
     [] {
       cudaGraph_t g = chain(1);
       auto one = make(g);
       Add ten{10};
       T(cudaGraphKernelNodeSetParams(first_node(g), &ten.params));
       go(one);
       go(make(g));
       go(one);
     }},
    {"instantiated_every_step",
     [] {
       for (int step = 0; step < 30; step++) {
         cudaGraph_t g = chain(3, step);
         auto exec = make(g);
         go(exec);
         T(cudaGraphExecDestroy(exec));
         T(cudaGraphDestroy(g));
       }
     }},
    {"healthy_updated_every_step",
     [] {
       auto exec = make(chain(3));
       for (int step = 0; step < 30; step++) {
         cudaGraph_t g = chain(3, step);
         update(exec, g);
         go(exec);
         T(cudaGraphDestroy(g));
       }
     }},
    {"healthy_one_executable_for_each_size",
     [] {
       cudaGraphExec_t sized[12];
       for (int size = 0; size < 12; size++) sized[size] = make(chain(2, size));
       for (int step = 0; step < 36; step++) go(sized[step % 12]);
     }},
    {"child_graph_updated",
     [] {
       auto exec = make(around(chain(1)));
       update(exec, around(chain(1, 10)));
       go(exec);
     }},
    {"healthy_child_graph_unchanged",
     [] {
       auto exec = make(around(chain(1)));
       update(exec, around(chain(1)));
       go(exec);
     }},
    {"conditional_node",
     [] {
       cudaGraph_t g;
       cudaGraphNode_t node;
       cudaGraphNodeParams p{};
       T(cudaGraphCreate(&g, 0));
       p.type = cudaGraphNodeTypeConditional;
       T(cudaGraphConditionalHandleCreate(&p.conditional.handle, g, 1, cudaGraphCondAssignDefault));
       p.conditional.type = cudaGraphCondTypeIf;
       p.conditional.size = 1;
       T(cudaGraphAddNode(&node, g, nullptr, nullptr, 0, &p));
       Add ten{10};
       T(cudaGraphAddKernelNode(&node, p.conditional.phGraph_out[0], nullptr, 0, &ten.params));
       go(make(g));
     }},
};

int main(int argc, char** argv) {
  if (argc < 2 || !strcmp(argv[1], "--list")) {
    for (auto& c : cases) puts(c.first.c_str());
    return 0;
  }
  cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);
  cudaMalloc(&x, 4096);
  cudaMalloc(&y, 4096);
  cudaMallocHost(&pinned, 4096);
  cudaMemsetAsync(x, 0, 4096, s);
  cudaMemsetAsync(y, 0, 4096, s);
  cudaStreamSynchronize(s);
  printf("%s\t", argv[1]);
  cases.at(argv[1])();
  float v = -1;
  T(cudaMemcpy(&v, x, 4, cudaMemcpyDeviceToHost));
  printf("value=%g\n", v);
}
