#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kThreads = 256;

__global__ void copy_vector(const float* x, float* y, int64_t n) {
  const int64_t first = 4 * (int64_t(blockIdx.x) * kThreads + threadIdx.x);
  if (first + 4 <= n) {
    *reinterpret_cast<float4*>(y + first) = *reinterpret_cast<const float4*>(x + first);
  } else {
    for (int64_t i = first; i < n; ++i) y[i] = x[i];
  }
}

void run(const at::Tensor& x, at::Tensor& y) {
  const int64_t n = y.numel(), blocks = (n + 4 * kThreads - 1) / (4 * kThreads);
  copy_vector<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), n);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
