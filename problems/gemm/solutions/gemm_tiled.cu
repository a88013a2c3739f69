#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <torch/csrc/utils/pybind.h>

using bf16 = __nv_bfloat16;
constexpr int kTile = 64, kStep = 16;
constexpr int kSide = 16, kPerThread = kTile / kSide;

__device__ float element(const bf16* matrix, int64_t row, int column, int rows, int columns) {
  return row < rows && column < columns ? __bfloat162float(matrix[row * columns + column]) : 0.0f;
}

__global__ void multiply(const bf16* x, const bf16* weight, bf16* y, int m, int n, int k) {
  __shared__ float left[kTile][kStep + 1], right[kStep][kTile];
  const int top = blockIdx.y * kTile, side = blockIdx.x * kTile;
  float totals[kPerThread][kPerThread] = {};

  for (int start = 0; start < k; start += kStep) {
    for (int i = threadIdx.y * kSide + threadIdx.x; i < kTile * kStep; i += kSide * kSide) {
      left[i / kStep][i % kStep] = element(x, top + i / kStep, start + i % kStep, m, k);
      right[i / kTile][i % kTile] = element(weight, start + i / kTile, side + i % kTile, k, n);
    }
    __syncthreads();
    for (int i = 0; i < kStep; ++i) {
      for (int r = 0; r < kPerThread; ++r) {
        for (int c = 0; c < kPerThread; ++c) {
          totals[r][c] += left[r * kSide + threadIdx.y][i] * right[i][c * kSide + threadIdx.x];
        }
      }
    }
    __syncthreads();
  }

  for (int r = 0; r < kPerThread; ++r) {
    for (int c = 0; c < kPerThread; ++c) {
      const int64_t row = top + r * kSide + threadIdx.y, column = side + c * kSide + threadIdx.x;
      if (row < m && column < n) y[row * n + column] = __float2bfloat16(totals[r][c]);
    }
  }
}

void run(const at::Tensor& x, const at::Tensor& weight, at::Tensor& y) {
  const int m = x.size(0), n = weight.size(1), k = x.size(1);
  const dim3 grid((n + kTile - 1) / kTile, (m + kTile - 1) / kTile);
  multiply<<<grid, dim3(kSide, kSide), 0, c10::cuda::getCurrentCUDAStream()>>>(
      static_cast<const bf16*>(x.data_ptr()), static_cast<const bf16*>(weight.data_ptr()),
      static_cast<bf16*>(y.data_ptr()), m, n, k);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
