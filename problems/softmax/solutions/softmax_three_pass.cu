#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

#include <cfloat>

constexpr int kThreads = 512;

// Every thread gets the result.
template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float of_warps[kThreads / 32];
  for (int distance = 16; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < kThreads / 32; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();
  return value;
}

__global__ void softmax_row(const float* __restrict__ x, float* __restrict__ y, int columns) {
  x += int64_t(blockIdx.x) * columns;
  y += int64_t(blockIdx.x) * columns;

  float peak = -FLT_MAX;
  for (int i = threadIdx.x; i < columns; i += kThreads) peak = fmaxf(peak, x[i]);
  peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });

  float total = 0.0f;
  for (int i = threadIdx.x; i < columns; i += kThreads) total += __expf(x[i] - peak);
  total = block_reduce(total, [](float a, float b) { return a + b; });

  for (int i = threadIdx.x; i < columns; i += kThreads) y[i] = __expf(x[i] - peak) / total;
}

void run(const at::Tensor& x, at::Tensor& y) {
  softmax_row<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
