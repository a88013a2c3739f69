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

  // The sum so far is rescaled whenever the maximum grows.
  float own_peak = -FLT_MAX, total = 0.0f;
  for (int i = threadIdx.x; i < columns; i += kThreads) {
    const float value = x[i], new_peak = fmaxf(own_peak, value);
    total = total * __expf(own_peak - new_peak) + __expf(value - new_peak);
    own_peak = new_peak;
  }
  const float peak = block_reduce(own_peak, [](float a, float b) { return fmaxf(a, b); });
  total = block_reduce(total * __expf(own_peak - peak), [](float a, float b) { return a + b; });

  for (int i = threadIdx.x; i < columns; i += kThreads) y[i] = __expf(x[i] - peak) / total;
}

void run(const at::Tensor& x, at::Tensor& y) {
  softmax_row<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
