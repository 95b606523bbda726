// The kernels of pipeline.c, for `nvcc -cubin`, NVRTC and hiprtc alike.
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += 1024)

__global__ void weigh(const float *in, const float *weights, float *out, int n) {
  EACH(i, n) out[i] = in[i] * weights[i];
}
__global__ void square(const float *in, float *out, int n) { EACH(i, n) out[i] = in[i] * in[i]; }
extern "C" __global__ void offset(const float *in, float amount, float *out, int n) {
  EACH(i, n) out[i] = in[i] + amount;
}
template <class T> __global__ void subtract(const T *left, const T *right, T *out, int n) {
  EACH(i, n) out[i] = left[i] - right[i];
}
template __global__ void subtract<float>(const float *, const float *, float *, int);
