#include <ATen/ops/ones.h>
#include <pybind11/pybind11.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("run", [](pybind11::object) { TORCH_CHECK(at::ones({4}).sum().item<float>() == 4); });
}
