#include <c10/cuda/CUDAStream.h>
#include <cudnn.h>
#include <torch/csrc/utils/pybind.h>

void check(cudnnStatus_t status) {
  TORCH_CHECK(status == CUDNN_STATUS_SUCCESS, cudnnGetErrorString(status));
}

void run(const at::Tensor& x, at::Tensor& y) {
  static cudnnHandle_t handle;
  static cudnnTensorDescriptor_t layout;
  if (handle == nullptr) {
    check(cudnnCreate(&handle));
    check(cudnnCreateTensorDescriptor(&layout));
  }
  check(cudnnSetStream(handle, c10::cuda::getCurrentCUDAStream()));
  check(cudnnSetTensor4dDescriptor(layout, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, x.size(0),
                                   x.size(1), 1, 1));
  const float one = 1.0f, zero = 0.0f;
  check(cudnnSoftmaxForward(handle, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one,
                            layout, x.data_ptr(), &zero, layout, y.data_ptr()));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
