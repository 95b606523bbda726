// The kernels of two_vendors.c, for `nvcc -cubin` and for hiprtc alike.
extern "C" __global__ void scale(float *values, float factor) { values[threadIdx.x] *= factor; }
extern "C" __global__ void shift(float *values, int step) { values[threadIdx.x] += step; }
