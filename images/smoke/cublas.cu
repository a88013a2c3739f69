#include <cublas_v2.h>
#include <pybind11/pybind11.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("run", [](pybind11::object) {
    int major = 0;
    cublasGetProperty(MAJOR_VERSION, &major);
    if (major != CUBLAS_VER_MAJOR) throw std::runtime_error("cuBLAS's headers do not fit");
  });
}
