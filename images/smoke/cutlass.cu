#include <cutlass/gemm/device/gemm.h>
#include <cutlass/util/packed_stride.hpp>
#include <pybind11/pybind11.h>

using Layout = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<float, Layout, float, Layout, float, Layout>;

bool launch(float* square) {
  const Gemm::Arguments arguments({64, 64, 64}, {square, 64}, {square, 64}, {square, 64},
                                  {square, 64}, {1.0f, 0.0f});
  return Gemm()(arguments) == cutlass::Status::kSuccess;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("launch", &launch);
  module.def("run", [](pybind11::object) {});
}
