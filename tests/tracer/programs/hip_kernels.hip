// The kernels of hip_cases.c.
struct Pair {
  char tag;
  double value;
};
__device__ float gain[2];
static __device__ int private_count;

extern "C" __global__ void add(float *values, float step) {
  values[threadIdx.x] += step * gain[0] + private_count++;
}
// It uses the grid's size, so HIP appends hidden arguments.
extern "C" __global__ void mixed(char a, Pair b, short c, int *d) {
  d[gridDim.x] = a + b.value + c;
}
extern "C" __global__ void nothing() {}
// Its layout tells which architecture's code object was read.
#ifdef __gfx942__
extern "C" __global__ void varies(int a) {}
#else
extern "C" __global__ void varies(long a, long b) {}
#endif
