#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <torch/csrc/utils/pybind.h>

using bf16 = __nv_bfloat16;
constexpr int kTile = 32;

__global__ void multiply(const bf16* x, const bf16* weight, bf16* y, int m, int n, int k) {
  const int64_t row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  if (row >= m || column >= n) return;
  float total = 0.0f;
  for (int64_t i = 0; i < k; ++i) {
    total += __bfloat162float(x[row * k + i]) * __bfloat162float(weight[i * n + column]);
  }
  y[row * n + column] = __float2bfloat16(total);
}

void run(const at::Tensor& x, const at::Tensor& weight, at::Tensor& y) {
  const int m = x.size(0), n = weight.size(1), k = x.size(1);
  const dim3 grid((n + kTile - 1) / kTile, (m + kTile - 1) / kTile);
  multiply<<<grid, dim3(kTile, kTile), 0, c10::cuda::getCurrentCUDAStream()>>>(
      static_cast<const bf16*>(x.data_ptr()), static_cast<const bf16*>(weight.data_ptr()),
      static_cast<bf16*>(y.data_ptr()), m, n, k);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
