// Launches, kernel attributes and occupancy.
#include <algorithm>
#include <cstring>

#include "runtime/runtime.hpp"

using namespace tilewright::sim;

namespace {

thread_local std::vector<LaunchConfig> pushed_configs;

Status status_of(Fault fault) {
    if (fault == Fault::out_of_bounds) return illegal_address;
    if (fault == Fault::misaligned) return misaligned_address;
    return fault == Fault::deadlock ? launch_timeout : launch_failure;
}

void launch(Runtime& runtime, const void* function, const LaunchConfig& config, void** arguments) {
    Kernel& kernel = runtime.kernel(function);
    Launch launch = kernel.prepare(config, runtime.memory, runtime.console(), arguments);
    launch.seed = runtime.next_seed();
    if (config.has(LaunchAttribute::cooperative)) {
        if (launch.clusters().count() > launch.max_resident_clusters) {
            kernel.refuse(cooperative_launch_too_large, "its blocks cannot all be resident");
        }
        constexpr size_t bytes = 8;
        static void* const workspace = runtime.memory.allocate(bytes, GlobalMemory::device);
        launch.grid_workspace = reinterpret_cast<uint64_t>(std::memset(workspace, 0, bytes));
    }
    Footprints& running = runtime.running[config.stream];
    if (!config.has(LaunchAttribute::programmatic)) running.clear();
    Grid grid(launch, running);
    grid.run();
    running = grid.priors_of_next();
    if (grid.failure) runtime.pending_fault = status_of(*grid.failure);
}

}  // namespace

TILEWRIGHT_SIM_API Status cudaLaunchKernelExC(const LaunchConfig* config, const void* function,
                                              void** arguments) {
    return api([&](Runtime& runtime) { launch(runtime, function, required(config), arguments); });
}

TILEWRIGHT_SIM_API Status cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block,
                                           void** arguments, size_t shared_bytes, void* stream) {
    const LaunchConfig config{grid, block, shared_bytes, stream};
    return cudaLaunchKernelExC(&config, function, arguments);
}

TILEWRIGHT_SIM_API Status cudaLaunchCooperativeKernel(const void* function, Dim3 grid, Dim3 block,
                                                      void** arguments, size_t shared_bytes,
                                                      void* stream) {
    const LaunchAttribute attribute{LaunchAttribute::cooperative, {1}};
    const LaunchConfig config{grid, block, shared_bytes, stream, &attribute, 1};
    return cudaLaunchKernelExC(&config, function, arguments);
}

// NOLINTBEGIN(bugprone-reserved-identifier): nvcc turns <<<>>> into these three calls.

TILEWRIGHT_SIM_API unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes,
                                                        void* stream) {
    pushed_configs.push_back({grid, block, shared_bytes, stream});
    return 0;
}

TILEWRIGHT_SIM_API Status __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                                                     void** stream) {
    if (pushed_configs.empty()) return last_error() = invalid_configuration;
    const LaunchConfig config = pushed_configs.back();
    pushed_configs.pop_back();
    *grid = config.grid;
    *block = config.block;
    *shared_bytes = config.dynamic_shared_bytes;
    *stream = config.stream;
    return success;
}

TILEWRIGHT_SIM_API Status __cudaLaunchKernel(const void* function, Dim3 grid, Dim3 block,
                                             void** arguments, size_t shared_bytes, void* stream) {
    const Status status = cudaLaunchKernel(function, grid, block, arguments, shared_bytes, stream);
    if (status != success) set_launch_error_unread(true);
    return status;
}

// NOLINTEND(bugprone-reserved-identifier)

TILEWRIGHT_SIM_API Status cudaFuncSetAttribute(const void* function, int attribute, int value) {
    enum { max_dynamic_shared = 8, cluster_x = 11, cluster_y, cluster_z, large_clusters, last };
    return api([&](Runtime& runtime) {
        Kernel& kernel = runtime.kernel(function);
        if (attribute < max_dynamic_shared || attribute > last) throw Failure{invalid_value};
        if (attribute == cluster_x) kernel.required_cluster.x = value;
        if (attribute == cluster_y) kernel.required_cluster.y = value;
        if (attribute == cluster_z) kernel.required_cluster.z = value;
        if (attribute == large_clusters) kernel.allows_large_clusters = value;
        if (attribute != max_dynamic_shared) return;
        const int limit = runtime.gpu().max_shared_bytes - kernel.program.static_shared_bytes;
        if (value < 0 || value > limit) {
            throw Failure{
                invalid_value,
                format("%s can have at most %d bytes of dynamic shared memory on %s, not %d",
                       kernel.program.name.c_str(), limit, runtime.gpu().name().c_str(), value)};
        }
        kernel.max_dynamic_shared_bytes = value;
    });
}

TILEWRIGHT_SIM_API Status cudaFuncGetAttributes(FunctionAttributes* result, const void* function) {
    return api([&](Runtime& runtime) {
        const Kernel& kernel = runtime.kernel(function);
        FunctionAttributes& attributes = required(result) = {};
        attributes.shared_bytes = kernel.program.static_shared_bytes;
        attributes.local_bytes = kernel.program.local_bytes;
        attributes.max_threads = kernel.max_threads();
        attributes.registers = std::min(kernel.registers_per_thread(), 255);
        attributes.ptx_version = kernel.module.target.capability;
        attributes.binary_version = runtime.gpu().capability;
        attributes.max_dynamic_shared_bytes = kernel.dynamic_shared_limit();
        attributes.carveout = -1;
        for (int axis = 0; axis < 3; ++axis)
            attributes.cluster[axis] = kernel.required_cluster[axis];
        attributes.allows_large_clusters = kernel.allows_large_clusters;
    });
}

TILEWRIGHT_SIM_API Status cudaFuncSetCacheConfig(const void* function, int) {
    return api([&](Runtime& runtime) { runtime.kernel(function); });
}

TILEWRIGHT_SIM_API Status cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* function, int threads, size_t shared_bytes, unsigned) {
    return api([&](Runtime& runtime) {
        required(blocks) = runtime.kernel(function).blocks_per_sm(threads, shared_bytes);
    });
}

TILEWRIGHT_SIM_API Status cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks,
                                                                        const void* function,
                                                                        int threads,
                                                                        size_t shared_bytes) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads,
                                                                  shared_bytes, 0);
}

TILEWRIGHT_SIM_API Status cudaOccupancyMaxActiveClusters(int* clusters, const void* function,
                                                         const LaunchConfig* config) {
    return api([&](Runtime& runtime) {
        required(clusters) = runtime.kernel(function).resident_clusters(required(config));
    });
}

TILEWRIGHT_SIM_API Status cudaOccupancyMaxPotentialClusterSize(int* size, const void* function,
                                                               const LaunchConfig*) {
    return api([&](Runtime& runtime) {
        required(size) = Gpu::portable_cluster_blocks
                         << runtime.kernel(function).allows_large_clusters;
    });
}
