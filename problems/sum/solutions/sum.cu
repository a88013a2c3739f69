#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kThreads = 512;
constexpr int64_t kMaxBlocks = 1024;

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

__global__ void add_up(const float* x, float* total, int64_t n) {
  __shared__ float warp_sums[kThreads / 32];
  const int64_t thread = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  float sum = thread < n % 4 ? x[n - 1 - thread] : 0.0f;
#pragma unroll 4
  for (int64_t i = thread; i < n / 4; i += gridDim.x * kThreads) {
    const float4 values = reinterpret_cast<const float4*>(x)[i];
    sum += (values.x + values.y) + (values.z + values.w);
  }
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = warp_sum(threadIdx.x < kThreads / 32 ? warp_sums[threadIdx.x] : 0.0f);
    if (threadIdx.x == 0) atomicAdd(total, sum);
  }
}

void run(const at::Tensor& x, at::Tensor& total) {
  const auto stream = c10::cuda::getCurrentCUDAStream();
  const int64_t n = x.numel(), blocks = std::min(n / (4 * kThreads) + 1, kMaxBlocks);
  cudaMemsetAsync(total.data_ptr(), 0, sizeof(float), stream);
  add_up<<<blocks, kThreads, 0, stream>>>(x.data_ptr<float>(), total.data_ptr<float>(), n);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
