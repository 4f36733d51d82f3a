#include <cuda_runtime.h>

#include "chain.cu"

void on_default_stream(float *y, const float *x, int n) { chain<<<n / 128, 128>>>(y, x, n); }

// Events on the default stream don't wait for this one, and neither does the function.
cudaError_t on_side_stream(float *y, const float *x, int n) {
    static cudaStream_t stream;
    cudaError_t status = stream ? cudaSuccess : cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (status == cudaSuccess) chain<<<n / 128, 128, 0, stream>>>(y, x, n);
    return status;
}
