#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

constexpr int kThreads = 256;

__device__ float apply(float x) { return fmaxf(x, 0.0f); }

__global__ void rectify(const float* x, float* y, int64_t n) {
  const int64_t first = 4 * (int64_t(blockIdx.x) * kThreads + threadIdx.x);
  if (first + 4 <= n) {
    const float4 x4 = *reinterpret_cast<const float4*>(x + first);
    *reinterpret_cast<float4*>(y + first) =
        make_float4(apply(x4.x), apply(x4.y), apply(x4.z), apply(x4.w));
  } else {
    for (int64_t i = first; i < n; ++i) y[i] = apply(x[i]);
  }
}

void run(const at::Tensor& x, at::Tensor& y) {
  const int64_t n = y.numel(), blocks = (n + 4 * kThreads - 1) / (4 * kThreads);
  rectify<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), n);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
