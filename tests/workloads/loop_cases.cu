// Decoding and solver loops with the mechanisms of public bug reports.
//
// usage: [EAGER=1] loop_cases [healthy_]CASE | --list
//
// Prints a checksum. The eager run is right, and the twin prints the same both ways. CAUSE marks
// the line at fault, and FIRST the first line whose result is wrong.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#define OK(call) \
  if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(2)

constexpr int N = 256, PAGES = 16;
bool eager, healthy;
cudaStream_t stream;

__global__ void read_window(const float *cache, float *window) { window[threadIdx.x] = cache[threadIdx.x]; }
__global__ void attend(const float *window, float *state) {
  state[threadIdx.x] = tanhf(state[threadIdx.x] + window[threadIdx.x]);
}
__global__ void precondition(const float *residual, const float *diagonal, float *z) {
  z[threadIdx.x] = residual[threadIdx.x] / (2 + fabsf(diagonal[threadIdx.x]));
}
__global__ void relax(const float *z, float *x, float *residual) {
  x[threadIdx.x] += z[threadIdx.x];
  residual[threadIdx.x] -= z[threadIdx.x];
}
__global__ void score_pages(const float *cache, const float *state, float *scores) {
  int at = blockIdx.x * N + threadIdx.x;
  scores[at] = cache[at] * state[threadIdx.x];
}
__global__ void merge_pages(const float *scores, float *state) {
  float sum = 0;
  for (int page = 0; page < PAGES; page++) sum += scores[page * N + threadIdx.x];
  state[threadIdx.x] = 0.5f + 0.3f * sinf(sum);
}

float *buffer(int count, float frequency) {
  std::vector<float> values(count);
  for (int index = 0; index < count; index++) values[index] = sinf(frequency * index);
  float *device;
  OK(cudaMalloc(&device, count * sizeof *device));
  OK(cudaMemcpy(device, values.data(), count * sizeof *device, cudaMemcpyHostToDevice));
  OK(cudaDeviceSynchronize());
  return device;
}

// Runs the step, through a graph that is captured again whenever the key changes.
void run(int key, std::function<void()> step) {
  static cudaGraphExec_t executable;
  static int captured_key = -1;
  if (eager) {
    step();
  } else {
    if (key != captured_key) {
      cudaGraph_t graph;
      OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
      step();
      OK(cudaStreamEndCapture(stream, &graph));
      if (executable) OK(cudaGraphExecDestroy(executable));
      OK(cudaGraphInstantiate(&executable, graph));
      OK(cudaGraphDestroy(graph));
      captured_key = key;
      OK(cudaDeviceSynchronize());
    }
    OK(cudaGraphLaunch(executable, stream));
  }
  OK(cudaStreamSynchronize(stream));
}

// A sliding window moves on every five tokens, and the graph is not captured again.
float *window_source_moves() {
  float *cache = buffer(PAGES * N, 0.37f), *window = buffer(N, 0), *state = buffer(N, 0.11f);
  for (int token = 0; token < 12; token++) {
    int block = token / 5;
    run(healthy ? block : 0, [&] {  // CAUSE
      read_window<<<1, N, 0, stream>>>(cache + block * N, window);  // FIRST
      attend<<<1, N, 0, stream>>>(window, state);
    });
  }
  return state;
}

// The preconditioner goes to the default stream, so it runs once, during the capture.
float *preconditioner_not_captured() {
  float *residual = buffer(N, 0.23f), *diagonal = buffer(N, 0.05f), *z = buffer(N, 0), *x = buffer(N, 0);
  cudaStream_t chosen = healthy ? stream : nullptr;  // CAUSE
  for (int iteration = 0; iteration < 8; iteration++)
    run(0, [&] {
      precondition<<<1, N, 0, chosen>>>(residual, diagonal, z);  // FIRST
      if (eager) OK(cudaStreamSynchronize(chosen));
      relax<<<1, N, 0, stream>>>(z, x, residual);
    });
  return x;
}

// The graph's key is the batch size alone, though the grid follows the number of pages.
float *page_count_baked() {
  float *cache = buffer(PAGES * N, 0.61f), *scores = buffer(PAGES * N, 0), *state = buffer(N, 0.07f);
  for (int token = 0; token < 12; token++) {
    int pages = 2 + token / 7;
    run(healthy ? pages : 1, [&] {  // CAUSE
      score_pages<<<pages, N, 0, stream>>>(cache, state, scores);  // FIRST
      merge_pages<<<1, N, 0, stream>>>(scores, state);
    });
  }
  return state;
}

int main(int count, char **arguments) {
  std::pair<std::string, float *(*)()> cases[] = {
      {"window_source_moves", window_source_moves},
      {"preconditioner_not_captured", preconditioner_not_captured},
      {"page_count_baked", page_count_baked}};
  std::string wanted = count > 1 ? arguments[1] : "--list";
  eager = getenv("EAGER") && std::string(getenv("EAGER")) == "1";
  for (auto &[name, function] : cases) {
    if (wanted == "--list") printf("%s\nhealthy_%s\n", name.c_str(), name.c_str());
    healthy = wanted == "healthy_" + name;
    if (!healthy && wanted != name) continue;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    float values[N], sum = 0;
    OK(cudaMemcpy(values, function(), sizeof values, cudaMemcpyDeviceToHost));
    for (float value : values) sum += fabsf(value);
    printf("checksum=%.7g\n", sum);
  }
}
