#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kColumns = 4096;
constexpr int kPerThread = 8;
constexpr int kThreads = kColumns / kPerThread;

struct alignas(16) Pack {
  __nv_bfloat16 values[kPerThread];
};

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

__global__ void normalise_row(const Pack* x, const Pack* weight, Pack* y, float eps) {
  __shared__ float warp_sums[kThreads / 32];
  const size_t index = size_t(blockIdx.x) * kThreads + threadIdx.x;
  const Pack row = x[index], gain = weight[threadIdx.x];

  float squares = 0;
  for (auto value : row.values) squares += __bfloat162float(value) * __bfloat162float(value);
  squares = warp_sum(squares);
  const int lane = threadIdx.x % 32;
  if (lane == 0) warp_sums[threadIdx.x / 32] = squares;
  __syncthreads();
  const float scale = rsqrtf(warp_sum(lane < kThreads / 32 ? warp_sums[lane] : 0) / kColumns + eps);

  Pack result;
  for (int i = 0; i < kPerThread; ++i) {
    result.values[i] = __float2bfloat16(__bfloat162float(row.values[i]) * scale *
                                        __bfloat162float(gain.values[i]));
  }
  y[index] = result;
}

void run(const at::Tensor& x, const at::Tensor& weight, double eps, at::Tensor& y) {
  TORCH_CHECK(x.size(1) == kColumns, "this kernel is built for ", kColumns, " columns");
  normalise_row<<<x.size(0), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      static_cast<const Pack*>(x.data_ptr()), static_cast<const Pack*>(weight.data_ptr()),
      static_cast<Pack*>(y.data_ptr()), eps);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
