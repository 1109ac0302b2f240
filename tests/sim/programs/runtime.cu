// An ordinary CUDA program's use of the runtime and the language, checked against the host.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cmath>
#include <cstdio>
#include <cstring>
#include <cuda/barrier>
#include <string>

#include "../../../sim/host/abi.hpp"

namespace cg = cooperative_groups;
namespace sim = tilewright::sim;

// The simulator declares these for itself, since it builds with no toolkit.
static_assert(sizeof(sim::LaunchAttribute) == sizeof(cudaLaunchAttribute));
static_assert(offsetof(sim::LaunchAttribute, value) == offsetof(cudaLaunchAttribute, val));
static_assert(offsetof(sim::LaunchConfig, attribute_count) ==
              offsetof(cudaLaunchConfig_t, numAttrs));
static_assert(sizeof(sim::FunctionAttributes) == sizeof(cudaFuncAttributes));
static_assert(sizeof(sim::PointerAttributes) == sizeof(cudaPointerAttributes));

int failures = 0;
#define EXPECT(condition) \
    if (!(condition)) failures += std::printf("line %d: %s\n", __LINE__, #condition)

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int calls = 5;
__managed__ float results[8];

struct Table {
    int entries[20];
};

__device__ __noinline__ float look_up(Table table, int index) {
    atomicAdd(&calls, 1);
    return table.entries[index] * weights[index % 4];
}

__global__ void language(Table table, float angle) {
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> ready;
    const auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&ready, blockDim.x);
    block.sync();
    const auto half = cg::tiled_partition<16>(block);
    float sum = 0;
    for (unsigned i = 0; i <= threadIdx.x % 3; ++i) sum += look_up(table, threadIdx.x % 16);
    sum = cg::reduce(half, sum, cg::plus<float>());
    if (half.thread_rank() == 0) results[half.meta_group_rank()] = sum;
    ready.arrive_and_wait();
    if (threadIdx.x != 63) return;
    results[4] = sinf(angle);
    results[5] = pow(double(angle), 0.3);
    std::printf("%s %5.1f %lld %c%%\n", "printed", results[0], -(1LL << 40), 'x');
}

__global__ void rotate_across_blocks(int* values) {
    const cg::grid_group grid = cg::this_grid();
    const int rank = grid.thread_rank();
    values[rank] = rank;
    grid.sync();
    const int next = values[(rank + 100) % grid.size()];
    // A poll that gives up by itself is no deadlock.
    for (int i = 0; i < 5000 && rank == 0; ++i) static_cast<volatile int*>(values)[0];
    grid.sync();
    values[rank] = next;
}

__global__ void report_target(int* out) {
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}

void check_language() {
    Table table;
    for (int i = 0; i < 20; ++i) table.entries[i] = i * i;
    const float doubled[] = {2, 4, 6, 8};
    EXPECT(cudaMemcpyToSymbol(weights, doubled, sizeof doubled) == cudaSuccess);
    language<<<1, 64>>>(table, 1e6f);
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);
    float expected[4] = {};
    int count = 0, expected_count = 5;
    for (int t = 0; t < 64; ++t) {
        expected[t / 16] += (t % 3 + 1) * table.entries[t % 16] * doubled[t % 4];
        expected_count += t % 3 + 1;
    }
    cudaMemcpyFromSymbol(&count, calls, sizeof count);
    EXPECT(count == expected_count);
    EXPECT(std::memcmp(results, expected, sizeof expected) == 0);
    EXPECT(std::abs(results[4] - std::sin(1e6)) < 1e-6);
    EXPECT(results[5] == float(std::pow(1e6, 0.3)));
}

void check_cooperative_launch() {
    int* values = nullptr;
    void* arguments[] = {&values};
    cudaMallocManaged(&values, 640 * sizeof(int));
    EXPECT(cudaLaunchCooperativeKernel(rotate_across_blocks, 10, 64, arguments) == cudaSuccess);
    EXPECT(cudaDeviceSynchronize() == cudaSuccess);
    for (int i = 0; i < 640; ++i) EXPECT(values[i] == (i + 100) % 640);
}

void check_device(int capability, size_t shared_bytes, int image) {
    cudaDeviceProp device;
    int attribute = 0, *target = nullptr;
    EXPECT(cudaGetDeviceProperties(&device, 0) == cudaSuccess);
    EXPECT(10 * device.major + device.minor == capability);
    EXPECT(device.sharedMemPerBlockOptin == shared_bytes && device.sharedMemPerBlock == 49152);
    EXPECT(device.sharedMemPerMultiprocessor == shared_bytes + device.reservedSharedMemPerBlock);
    EXPECT(device.warpSize == 32 && device.maxThreadsDim[2] == 64 &&
           device.maxGridSize[1] == 65535);
    EXPECT(device.clusterLaunch == (capability >= 90));
    cudaDeviceGetAttribute(&attribute, cudaDevAttrMultiProcessorCount, 0);
    EXPECT(attribute == device.multiProcessorCount && attribute > 0);
    EXPECT(cudaSetDevice(1) == cudaErrorInvalidDevice &&
           cudaGetLastError() == cudaErrorInvalidDevice);

    cudaMallocHost(&target, sizeof(int));
    report_target<<<1, 1>>>(target);
    EXPECT(cudaGetLastError() == (image ? cudaSuccess : cudaErrorNoKernelImageForDevice));
    if (!image) return;
    EXPECT(*target == image);
    report_target<<<1, 1, shared_bytes>>>(target);
    EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
    constexpr auto limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    EXPECT(cudaFuncSetAttribute(report_target, limit, shared_bytes) == cudaSuccess);
    report_target<<<1, 1, shared_bytes>>>(target);
    EXPECT(cudaGetLastError() == cudaSuccess);
    EXPECT(cudaFuncSetAttribute(report_target, limit, shared_bytes + 1) == cudaErrorInvalidValue);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&attribute, report_target, 128, shared_bytes / 3);
    EXPECT(attribute == 2);
    check_language();
    check_cooperative_launch();
}

/// Takes the GPU's capability and shared bytes, and the __CUDA_ARCH__ that must run, or 0 for none.
int main(int, char** argv) {
    check_device(std::stoi(argv[1]), std::stoi(argv[2]), std::stoi(argv[3]));
    std::printf("%d failures\n", failures);
    return failures != 0;
}
