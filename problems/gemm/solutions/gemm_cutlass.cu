#include <c10/cuda/CUDAStream.h>
#include <cutlass/gemm/device/gemm.h>
#include <torch/csrc/utils/pybind.h>

using Element = cutlass::bfloat16_t;
using Layout = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<
    Element, Layout, Element, Layout, Element, Layout, float, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, cutlass::gemm::GemmShape<128, 128, 32>,
    cutlass::gemm::GemmShape<64, 64, 32>, cutlass::gemm::GemmShape<16, 8, 16>>;

void run(const at::Tensor& x, const at::Tensor& weight, at::Tensor& y) {
  const int m = x.size(0), n = weight.size(1), k = x.size(1);
  TORCH_CHECK(n % 8 == 0 && k % 8 == 0, "this kernel needs n and k to be multiples of 8");
  const auto data = [](const at::Tensor& matrix) { return static_cast<Element*>(matrix.data_ptr()); };
  const Gemm::Arguments arguments({m, n, k}, {data(x), k}, {data(weight), n}, {data(y), n},
                                  {data(y), n}, {1.0f, 0.0f});
  const auto status = Gemm()(arguments, nullptr, c10::cuda::getCurrentCUDAStream());
  TORCH_CHECK(status == cutlass::Status::kSuccess, cutlass::cutlassGetStatusString(status));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
