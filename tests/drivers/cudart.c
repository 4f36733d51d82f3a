/* libcudart.so.13, over the test libcuda.so.1. NVIDIA's header checks the signatures of the public calls. */
#include "model.h"
#include <cuda_runtime_api.h>

void test_gpu_register(const void *key, const char *name);
int test_gpu_launch(const void *key, Launch launch, void **arguments, void *stream);

static struct { dim3 grid, block; size_t shared; cudaStream_t stream; } configuration;
static cudaError_t last_error;
static int device;

void **__cudaRegisterFatBinary(void *binary) { return binary; }
void __cudaRegisterFatBinaryEnd(void **binary) {}
void __cudaUnregisterFatBinary(void **binary) {}
void __cudaRegisterVar(void **binary) {}
char __cudaInitModule(void **binary) { return 1; }
void __cudaRegisterFunction(void **binary, const char *key, char *function, const char *name) { test_gpu_register(key, name); }
cudaError_t __cudaGetKernel(cudaKernel_t *kernel, const void *key) { *kernel = (cudaKernel_t)key; return OK; }
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configuration = (__typeof__(configuration)){grid, block, shared, stream};
    return OK;
}
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    *grid = configuration.grid, *block = configuration.block, *shared = configuration.shared, *stream = configuration.stream;
    return OK;
}
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream) {
    Launch launch = {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared};
    cudaError_t status = test_gpu_launch(kernel, launch, arguments, stream);
    return status ? last_error = status : OK;
}

cudaError_t cudaSetDevice(int index) {
    device = index;
    return index > setting("more_cards") ? cudaErrorInvalidDevice : OK;
}
cudaError_t cudaGetDevice(int *index) { *index = device; return OK; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { *stream = malloc(1); return OK; }
cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = OK;
    return error;
}
const char *cudaGetErrorName(cudaError_t error) {
    return error == cudaErrorInvalidConfiguration ? "cudaErrorInvalidConfiguration" : "cudaErrorOfTheTest";
}
const char *cudaGetErrorString(cudaError_t error) { return error == cudaErrorInvalidValue ? "invalid argument" : "error"; }
