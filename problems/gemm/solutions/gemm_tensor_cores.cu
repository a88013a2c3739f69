#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <mma.h>
#include <torch/csrc/utils/pybind.h>

namespace wmma = nvcuda::wmma;
using bf16 = __nv_bfloat16;
constexpr int kTile = 128, kStep = 32, kFragment = 16;
// The warps lie 4 × 2 over a tile, and each holds 2 × 4 fragments.
constexpr int kWarps = 8, kThreads = 32 * kWarps, kDown = 2, kAcross = 4;
// Shifts each row to other banks.
constexpr int kPadding = 8;

// Eight elements at a time where alignment allows. Beyond the matrix lie zeros.
template <int kRows, int kColumns>
__device__ void load_tile(bf16 (*tile)[kColumns + kPadding], const bf16* matrix, int top, int side,
                          int rows, int columns) {
  for (int i = 8 * threadIdx.x; i < kRows * kColumns; i += 8 * kThreads) {
    const int64_t row = top + i / kColumns, column = side + i % kColumns;
    const bf16* from = matrix + row * columns + column;
    bf16* to = &tile[i / kColumns][i % kColumns];
    if (row < rows && column < columns && columns % 8 == 0) {
      *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
    } else {
      for (int j = 0; j < 8; ++j) {
        to[j] = row < rows && column + j < columns ? from[j] : __float2bfloat16(0.0f);
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads)
    multiply(const bf16* x, const bf16* weight, bf16* y, int m, int n, int k) {
  __shared__ __align__(32) bf16 left[kTile][kStep + kPadding];
  __shared__ __align__(32) bf16 right[kStep][kTile + kPadding];
  __shared__ __align__(32) float staged[kWarps][kFragment * kFragment];
  const int top = blockIdx.y * kTile, side = blockIdx.x * kTile, warp = threadIdx.x / 32;
  const int down = warp / 2 * kDown * kFragment, across = warp % 2 * kAcross * kFragment;

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> totals[kDown][kAcross];
#pragma unroll
  for (int i = 0; i < kDown * kAcross; ++i) wmma::fill_fragment(totals[i / kAcross][i % kAcross], 0);

  for (int start = 0; start < k; start += kStep) {
    load_tile<kTile, kStep>(left, x, top, start, m, k);
    load_tile<kStep, kTile>(right, weight, start, side, k, n);
    __syncthreads();
#pragma unroll
    for (int inner = 0; inner < kStep; inner += kFragment) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, bf16, wmma::row_major> a[kDown];
      wmma::fragment<wmma::matrix_b, 16, 16, 16, bf16, wmma::row_major> b;
#pragma unroll
      for (int r = 0; r < kDown; ++r) {
        wmma::load_matrix_sync(a[r], &left[down + r * kFragment][inner], kStep + kPadding);
      }
#pragma unroll
      for (int c = 0; c < kAcross; ++c) {
        wmma::load_matrix_sync(b, &right[inner][across + c * kFragment], kTile + kPadding);
#pragma unroll
        for (int r = 0; r < kDown; ++r) wmma::mma_sync(totals[r][c], a[r], b, totals[r][c]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kDown * kAcross; ++i) {
    const int r = i / kAcross, c = i % kAcross;
    wmma::store_matrix_sync(staged[warp], totals[r][c], kFragment, wmma::mem_row_major);
    __syncwarp();
    for (int j = threadIdx.x % 32; j < kFragment * kFragment; j += 32) {
      const int64_t row = top + down + r * kFragment + j / kFragment;
      const int column = side + across + c * kFragment + j % kFragment;
      if (row < m && column < n) y[row * n + column] = __float2bfloat16(staged[warp][j]);
    }
    __syncwarp();
  }
}

void run(const at::Tensor& x, const at::Tensor& weight, at::Tensor& y) {
  const int m = x.size(0), n = weight.size(1), k = x.size(1);
  const dim3 grid((n + kTile - 1) / kTile, (m + kTile - 1) / kTile);
  multiply<<<grid, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      static_cast<const bf16*>(x.data_ptr()), static_cast<const bf16*>(weight.data_ptr()),
      static_cast<bf16*>(y.data_ptr()), m, n, k);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
