// What the library does to a thread's CUDA contexts, on a stand-in for a machine with two GPUs.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "tilewright/gemm.hpp"

namespace {

struct Context {
    int device;
    bool active = false;
};

Context primary[2] = {{0}, {1}};
std::vector<Context*> stack;
std::vector<Context*> used;  // by each cudaMalloc and cudaFree
cudaError_t start_status = cudaSuccess;

/// With no current context, the runtime starts GPU 0's.
Context* runtime_context() {
    if (stack.empty()) stack.push_back(&primary[0]);
    stack.back()->active = true;
    return stack.back();
}

template <class... Arguments>
void* entry(CUresult (*function)(Arguments...)) {
    return reinterpret_cast<void*>(function);
}

const std::map<std::string, void*> driver = {
    {"cuDeviceGet", entry(+[](int* device, int gpu) { return *device = gpu, CUDA_SUCCESS; })},
    {"cuCtxGetId", entry(+[](Context*, unsigned long long*) {
         return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
     })},
    {"cuCtxGetDevice",
     entry(+[](int* device) { return *device = stack.back()->device, CUDA_SUCCESS; })},
    {"cuCtxPushCurrent",
     entry(+[](Context* context) { return stack.push_back(context), CUDA_SUCCESS; })},
    {"cuCtxPopCurrent", entry(+[](Context**) { return stack.pop_back(), CUDA_SUCCESS; })},
    {"cuDevicePrimaryCtxGetState", entry(+[](int device, unsigned*, int* active) {
         return *active = primary[device].active, CUDA_SUCCESS;
     })},
    {"cuDevicePrimaryCtxRetain", entry(+[](Context** context, int device) {
         return (*context = &primary[device])->active = true, CUDA_SUCCESS;
     })},
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" {
cudaError_t __real_cudaDeviceGetAttribute(int*, cudaDeviceAttr, int);

cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    return __real_cudaDeviceGetAttribute(value, attribute, 0);
}
cudaError_t __wrap_cudaGetDeviceCount(int* count) { return *count = 2, start_status; }
const char* __wrap_cudaGetErrorString(cudaError_t) { return "the driver is too old"; }
cudaError_t __wrap_cudaSetDevice(int device) {
    if (!stack.empty()) stack.pop_back();
    stack.push_back(&primary[device]);
    return runtime_context(), cudaSuccess;
}
cudaError_t __wrap_cudaMalloc(void** data, size_t) {
    return *data = &used, used.push_back(runtime_context()), cudaSuccess;
}
cudaError_t __wrap_cudaFree(void*) { return used.push_back(runtime_context()), cudaSuccess; }
cudaError_t __wrap_cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                                    unsigned long long, void*) {
    return *function = driver.at(name), cudaSuccess;
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace {

using tilewright::Buffer;
using tilewright::Device;

/// The contexts in which a buffer on GPU 1 is allocated and freed, by a thread that has `current`.
std::vector<Context*> contexts_used(const std::vector<Context*>& current) {
    primary[0].active = primary[1].active = false;
    stack = current;
    used.clear();
    { const Buffer buffer(16, Device::cuda(1)); }
    EXPECT_EQ(stack, current);
    return used;
}

// The library asks for the devices once, so this runs first and in a process of its own.
TEST(StartDeathTest, TheErrorSaysWhyCudaDidNotStart) {
    EXPECT_DEATH(
        {
            start_status = cudaErrorInsufficientDriver;
            [&]() noexcept { const Buffer buffer(16, Device::cuda(0)); }();
        },
        "CUDA did not start: the driver is too old");
}

TEST(Contexts, ANewThreadStartsNoneOnAnotherGpu) {
    EXPECT_EQ(contexts_used({}), (std::vector{&primary[1], &primary[1]}));
    EXPECT_FALSE(primary[0].active);
}

TEST(Contexts, TheCallersOwnIsUsedOnItsGpuAndRestoredOnAnother) {
    Context green_here{1}, green_there{0};
    EXPECT_EQ(contexts_used({&green_here}), (std::vector{&green_here, &green_here}));
    EXPECT_EQ(contexts_used({&green_there}), (std::vector{&primary[1], &primary[1]}));
    EXPECT_FALSE(primary[0].active);
}

}  // namespace
