// Answers requests with one graph: a few numbers go up, pass through large weights, and come down.
// usage: requests COUNT HOW, where the copies are `pageable`, `pinned`, or `nodes` of the graph.
// With `direct`, the first kernel reads the pinned buffer itself.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

constexpr int WIDTH = 256, BYTES = WIDTH * sizeof(float);

__global__ void fill(float *weights) {
  weights[blockIdx.x * WIDTH + threadIdx.x] = __sinf(blockIdx.x * 7 + threadIdx.x) / 16;
}

__global__ void layer(const float *weights, const float *in, float *out) {
  float sum = 0;
  for (int row = 0; row < WIDTH; row++) sum += in[row] * weights[row * WIDTH + threadIdx.x];
  out[threadIdx.x] = tanhf(sum);
}

int main(int count, char **arguments) {
  bool has_nodes = !strcmp(arguments[2], "nodes"), is_direct = !strcmp(arguments[2], "direct");
  float *weights, *in, *hidden, *out, *host = (float *)calloc(2, BYTES);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaMalloc(&weights, WIDTH * BYTES);
  for (float **each : {&in, &hidden, &out}) cudaMalloc(each, BYTES);
  if (strcmp(arguments[2], "pageable")) cudaMallocHost(&host, 2 * BYTES);
  fill<<<WIDTH, WIDTH, 0, stream>>>(weights);
  auto upload = [&] { cudaMemcpyAsync(in, host, BYTES, cudaMemcpyHostToDevice, stream); };
  auto download = [&] { cudaMemcpyAsync(host + WIDTH, out, BYTES, cudaMemcpyDefault, stream); };

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  if (has_nodes) upload();
  layer<<<1, WIDTH, 0, stream>>>(weights, is_direct ? host : in, hidden);
  layer<<<1, WIDTH, 0, stream>>>(weights, hidden, out);
  if (has_nodes) download();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);

  double checksum = 0;
  for (int request = 0; request < atoi(arguments[1]); request++) {
    for (int index = 0; index < WIDTH; index++) host[index] = rand() / (float)RAND_MAX;
    if (!has_nodes && !is_direct) upload();
    cudaGraphLaunch(executable, stream);
    if (!has_nodes) download();
    if (cudaStreamSynchronize(stream)) return 1;
    checksum += host[WIDTH + request % WIDTH];
  }
  printf("checksum=%.9e\n", checksum);
}
