#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kThreads = 256;

__global__ void read_first_column(const float* x, float* y, int64_t n, int64_t stride) {
  const int64_t row = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (row < n) y[row] = x[row * stride];
}

void run(const at::Tensor& x, at::Tensor& y) {
  const int64_t n = x.size(0), blocks = (n + kThreads - 1) / kThreads;
  read_first_column<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), n, x.size(1));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
