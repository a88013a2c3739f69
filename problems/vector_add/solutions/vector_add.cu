#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

constexpr int kThreads = 256;

__device__ float apply(float a, float b) { return a + b; }

__global__ void add_vectors(const float* a, const float* b, float* c, int64_t n) {
  const int64_t first = 4 * (int64_t(blockIdx.x) * kThreads + threadIdx.x);
  if (first + 4 <= n) {
    const float4 a4 = *reinterpret_cast<const float4*>(a + first);
    const float4 b4 = *reinterpret_cast<const float4*>(b + first);
    *reinterpret_cast<float4*>(c + first) =
        make_float4(apply(a4.x, b4.x), apply(a4.y, b4.y), apply(a4.z, b4.z), apply(a4.w, b4.w));
  } else {
    for (int64_t i = first; i < n; ++i) c[i] = apply(a[i], b[i]);
  }
}

void run(const at::Tensor& a, const at::Tensor& b, at::Tensor& c) {
  const int64_t n = c.numel(), blocks = (n + 4 * kThreads - 1) / (4 * kThreads);
  add_vectors<<<blocks, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), n);
}

TORCH_LIBRARY(vector_add, library) { library.def("run(Tensor a, Tensor b, Tensor(c!) c) -> ()"); }
TORCH_LIBRARY_IMPL(vector_add, CUDA, library) { library.impl("run", &run); }
