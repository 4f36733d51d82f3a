/* libamdhip64.so. AMD's header checks each signature. */
#include "model.h"
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

hipError_t hipGetDeviceCount(int *count) { *count = 1; return setting("init"); }
hipError_t hipRuntimeGetVersion(int *version) { *version = 60342134; return OK; }
hipError_t hipDeviceGetPCIBusId(char *address, int size, int index) {
    return snprintf(address, size, "0000:c1:00.0") < size ? OK : BAD_VALUE;
}
/* ROCm 6 changed this structure, and Debian's header is older. The offsets, AT_*, come from hip-python. */
hipError_t hipGetDevicePropertiesR0600(char *card, int index) {
#define SET(field, type, ...) memcpy(card + AT_##field, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}));
    strcpy(card + AT_name, (const char *[]){"Test MI250", "", "AMD Radeon Graphics"}[setting("name")]);
    SET(gcnArchName, char, "gfx90a:sramecc+:xnack-") SET(totalGlobalMem, size_t, 1 << 30)
    SET(warpSize, int, 64) SET(sharedMemPerBlock, size_t, 65536) SET(maxThreadsPerBlock, int, 1024)
    SET(maxThreadsDim, int, 1023, 1022, 63) SET(maxGridSize, int, 1 << 30, 65534, 65533) SET(multiProcessorCount, int, 104)
    return OK;
}
hipError_t hipSetDevice(int index) { current = !index; return OK; }
hipError_t hipDeviceSynchronize(void) { return gpu_synchronize(); }

hipError_t hipMalloc(void **address, size_t size) { return gpu_allocate(address, size); }
hipError_t hipFree(void *address) { return gpu_free(address); }
hipError_t hipHostMalloc(void **host, size_t size, unsigned flags) {
    *host = calloc(1, size);
    return flags == (hipHostMallocMapped | hipHostMallocCoherent) ? OK : BAD_VALUE;
}
hipError_t hipHostGetDevicePointer(void **address, void *host, unsigned flags) { *address = host; return OK; }
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, void *from, size_t size) { return gpu_copy(to, from, size, 1, 0); }
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) { return gpu_copy(to, from, size, 0, 1); }
hipError_t hipMemcpyDtoD(hipDeviceptr_t to, hipDeviceptr_t from, size_t size) { return gpu_copy(to, from, size, 1, 1); }
hipError_t hipMemset(void *address, int value, size_t size) { return gpu_clear(address, size); }

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { return gpu_load((Module **)module, image, EM_AMDGPU); }
hipError_t hipModuleUnload(hipModule_t module) { return gpu_unload((Module *)module); }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return gpu_function((Function **)function, (Module *)module, name, 65536);
}
hipError_t hipModuleGetGlobal(hipDeviceptr_t *address, size_t *size, hipModule_t module, const char *name) {
    return gpu_variable(address, size, (Module *)module, name);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                 unsigned bz, unsigned shared, hipStream_t stream, void **parameters, void **extra) {
    Launch launch = {{gx, gy, gz}, {bx, by, bz}, shared};
    return gpu_launch((Function *)function, launch, parameters, extra, HIP_LAUNCH_PARAM_END);
}
/* It gets only each argument's address. The one kernel that the tests launch so takes a pointer and an int. */
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                            unsigned by, unsigned bz, unsigned shared, hipStream_t stream, void **parameters) {
    struct { void *out; int base; } packed = {*(void **)parameters[0], *(int *)parameters[1]};
    size_t size = sizeof packed;
    void *extra[] = {(void *)1, &packed, (void *)2, &size, HIP_LAUNCH_PARAM_END};
    Launch launch = {{gx, gy, gz}, {bx, by, bz}, shared, .cooperative = 1};
    return gpu_launch((Function *)function, launch, NULL, extra, HIP_LAUNCH_PARAM_END);
}
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, hipFunction_t function, int threads, size_t shared) {
    return gpu_resident_blocks(blocks, threads);
}

hipError_t hipEventCreate(hipEvent_t *event) { return gpu_create_event((Event **)event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return gpu_record((Event *)event); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) { return gpu_elapsed(ms, (Event *)start, (Event *)end); }

/* What clang's host code calls. */
static struct { dim3 grid, block; size_t shared; hipStream_t stream; } configuration;
static hipError_t last_error;

void **__hipRegisterFatBinary(void *binary) { return binary; }
void __hipUnregisterFatBinary(void **binary) {}
void __hipRegisterVar(void **binary) {}
void __hipRegisterFunction(void **binary, const void *key, char *function, const char *name) { gpu_register(key, name); }
hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t shared, hipStream_t stream) {
    configuration = (__typeof__(configuration)){grid, block, shared, stream};
    return OK;
}
hipError_t __hipPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, hipStream_t *stream) {
    *grid = configuration.grid, *block = configuration.block, *shared = configuration.shared, *stream = configuration.stream;
    return OK;
}
hipError_t hipLaunchKernel(const void *key, dim3 grid, dim3 block, void **arguments, size_t shared, hipStream_t stream) {
    Launch launch = {{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared};
    hipError_t status = gpu_launch_registered(key, launch, arguments, stream);
    return status ? last_error = status : OK;
}
hipError_t hipGetDevice(int *index) { *index = !current; return OK; }
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) { *stream = malloc(1); return OK; }
hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = OK;
    return error;
}
const char *hipGetErrorName(hipError_t error) {
    return error == hipErrorInvalidConfiguration ? "hipErrorInvalidConfiguration" : "hipErrorOfTheTest";
}
const char *hipGetErrorString(hipError_t error) { return error == hipErrorInvalidValue ? "invalid argument" : "error"; }
