#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kBins = 2048, kThreads = 1024;
constexpr int64_t kMaxBlocks = 512;

__global__ void count_values(const int* __restrict__ values, int* counts, int64_t n) {
  __shared__ int own[kBins];
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) own[bin] = 0;
  __syncthreads();
#pragma unroll 4
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < n; i += gridDim.x * kThreads) {
    atomicAdd(&own[values[i] + kBins / 2], 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
    if (own[bin]) atomicAdd(&counts[bin], own[bin]);
  }
}

void run(const at::Tensor& values, at::Tensor& counts) {
  const auto stream = c10::cuda::getCurrentCUDAStream();
  const int64_t n = values.numel(), blocks = std::min(n / (8 * kThreads) + 1, kMaxBlocks);
  cudaMemsetAsync(counts.data_ptr(), 0, kBins * sizeof(int), stream);
  count_values<<<blocks, kThreads, 0, stream>>>(values.data_ptr<int>(), counts.data_ptr<int>(), n);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
