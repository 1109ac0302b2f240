// Launches, kernel attributes and occupancy.
#include <algorithm>
#include <cstring>

#include "runtime/runtime.hpp"

using namespace tilewright::sim;

namespace {

thread_local std::vector<LaunchConfig> pushed_configs;

/// Only the assembler knows the true count. This is the bound that the kernel gives it, if it
/// sets register counts of its own, and otherwise a typical small number.
int registers_per_thread(const Kernel& kernel) {
    const Function& function = *kernel.function;
    if (!kernel.program->sets_register_count) return 32;
    if (function.max_registers) return round_up(function.max_registers, 8);
    const uint64_t threads =
        function.required_threads.value_or(function.max_threads.value_or(Dim3{1024})).count();
    return std::min<uint64_t>(
        256, Gpu::registers_per_sm / (round_up(threads, 128) * function.min_blocks) / 8 * 8);
}

uint64_t max_threads(const Kernel& kernel) {
    return std::min<uint64_t>(
        Gpu::max_block_threads,
        kernel.function->max_threads.value_or(Dim3{Gpu::max_block_threads}).count());
}

uint32_t max_dynamic_shared_bytes(const Kernel& kernel) {
    const uint32_t fixed = std::min(kernel.program->static_shared_bytes, Gpu::default_shared_bytes);
    return kernel.max_dynamic_shared_bytes.value_or(Gpu::default_shared_bytes - fixed);
}

int blocks_per_sm(const Gpu& gpu, const Kernel& kernel, uint64_t threads, size_t dynamic_shared) {
    if (threads == 0 || threads > max_threads(kernel) ||
        dynamic_shared > max_dynamic_shared_bytes(kernel))
        return 0;
    threads = round_up(threads, warp_size);
    const uint64_t shared = round_up(
        gpu.reserved_shared_bytes() + kernel.program->static_shared_bytes + dynamic_shared, 128);
    return std::min(
        {uint64_t(gpu.blocks_per_sm), gpu.threads_per_sm / threads,
         gpu.shared_bytes_per_sm() / std::max<uint64_t>(shared, 1),
         Gpu::registers_per_sm / (threads * std::max(registers_per_thread(kernel), 8))});
}

const LaunchAttribute* find_attribute(const LaunchConfig& config, LaunchAttribute::Id id) {
    for (unsigned i = 0; i < config.attribute_count; ++i) {
        if (config.attributes[i].id == id) return &config.attributes[i];
    }
    return nullptr;
}

[[noreturn]] void refuse(const Kernel& kernel, Status status, const std::string& reason) {
    throw Failure{status, "cannot launch " + kernel.program->name + ": " + reason};
}

std::optional<Dim3> cluster_of(const Gpu& gpu, const Kernel& kernel, const LaunchConfig& config) {
    std::optional<Dim3> cluster;
    if (kernel.required_cluster.count() != 0) cluster = kernel.required_cluster;
    if (const auto* attribute = find_attribute(config, LaunchAttribute::cluster_dimension)) {
        const Dim3 asked{attribute->value[0], attribute->value[1], attribute->value[2]};
        if (cluster && *cluster != asked) {
            refuse(kernel, invalid_cluster_size,
                   "it was compiled for clusters of " + cluster->text());
        }
        if (asked != Dim3{0, 0, 0}) cluster = asked;
    }
    if (!cluster) return {};
    const uint32_t limit =
        !gpu.has_clusters() ? 1 : Gpu::portable_cluster_blocks << kernel.allows_large_clusters;
    if (cluster->count() == 0 || std::max({cluster->x, cluster->y, cluster->z}) > limit ||
        cluster->count() > limit) {
        refuse(
            kernel, invalid_cluster_size,
            format("a cluster must have 1 to %u blocks, not %s", limit, cluster->text().c_str()));
    }
    return cluster;
}

uint64_t resident_clusters(const Gpu& gpu, const Kernel& kernel, const LaunchConfig& config) {
    const int per_sm =
        blocks_per_sm(gpu, kernel, config.block.count(), config.dynamic_shared_bytes);
    return gpu.sms * per_sm / cluster_of(gpu, kernel, config).value_or(Dim3{}).count();
}

void check_shape(const Gpu& gpu, const Kernel& kernel, const LaunchConfig& config, Dim3 cluster) {
    const Dim3 grid = config.grid, block = config.block;
    if (grid.count() == 0 || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
        refuse(kernel, invalid_value, "the grid " + grid.text() + " is empty or too large");
    }
    if (block.count() == 0 || block.x > 1024 || block.y > 1024 || block.z > 64 ||
        block.count() > max_threads(kernel)) {
        refuse(kernel, invalid_value,
               format("a block must have 1 to %lu threads, not %s", max_threads(kernel),
                      block.text().c_str()));
    }
    if (kernel.function->required_threads.value_or(block) != block) {
        refuse(kernel, invalid_value,
               "it needs blocks of " + kernel.function->required_threads->text());
    }
    if (config.dynamic_shared_bytes > max_dynamic_shared_bytes(kernel)) {
        refuse(
            kernel, invalid_value,
            format("it may have %u bytes of dynamic shared memory, not %zu. "
                   "cudaFuncAttributeMaxDynamicSharedMemorySize raises that to at most %u on %s",
                   max_dynamic_shared_bytes(kernel), config.dynamic_shared_bytes,
                   gpu.max_shared_bytes - kernel.program->static_shared_bytes, gpu.name().c_str()));
    }
    if (grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z) {
        refuse(kernel, invalid_cluster_size,
               "the cluster " + cluster.text() + " does not divide the grid " + grid.text());
    }
}

Status status_of(Fault fault) {
    if (fault == Fault::out_of_bounds) return illegal_address;
    if (fault == Fault::misaligned) return misaligned_address;
    return fault == Fault::deadlock ? launch_timeout : launch_failure;
}

void launch(Runtime& runtime, const void* function, const LaunchConfig& config, void** arguments) {
    Kernel& kernel = runtime.kernel(function);
    const Gpu& gpu = runtime.gpu();
    Program& program = *kernel.program;
    const std::optional<Dim3> cluster = cluster_of(gpu, kernel, config);
    check_shape(gpu, kernel, config, cluster.value_or(Dim3{}));
    Launch launch{gpu,
                  runtime.memory,
                  program,
                  config.grid,
                  config.block,
                  cluster.value_or(Dim3{}),
                  cluster.has_value(),
                  uint32_t(config.dynamic_shared_bytes),
                  registers_per_thread(kernel),
                  resident_clusters(gpu, kernel, config),
                  runtime.next_seed(),
                  std::vector<uint8_t>(program.parameter_bytes)};
    if (launch.max_resident_clusters == 0)
        refuse(kernel, launch_out_of_resources, "no block fits on an SM");
    const LaunchAttribute* cooperative = find_attribute(config, LaunchAttribute::cooperative);
    if (cooperative && cooperative->value[0]) {
        if (launch.clusters().count() > launch.max_resident_clusters) {
            refuse(kernel, cooperative_launch_too_large, "its blocks cannot all be resident");
        }
        constexpr size_t bytes = 8;
        static void* const workspace = runtime.memory.allocate(bytes, GlobalMemory::device);
        launch.grid_workspace = reinterpret_cast<uint64_t>(std::memset(workspace, 0, bytes));
    }
    for (size_t i = 0; i < program.parameters.size(); ++i) {
        if (!arguments || !arguments[i]) refuse(kernel, invalid_value, "an argument is missing");
        std::memcpy(launch.parameters.data() + program.parameters[i].offset, arguments[i],
                    program.parameters[i].bytes);
    }
    Grid grid(launch);
    try {
        grid.run();
    } catch (const Aborted&) {
        // The trap has been reported, and ends the whole grid.
    }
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
        const int limit = runtime.gpu().max_shared_bytes - kernel.program->static_shared_bytes;
        if (value < 0 || value > limit) {
            throw Failure{
                invalid_value,
                format("%s can have at most %d bytes of dynamic shared memory on %s, not %d",
                       kernel.program->name.c_str(), limit, runtime.gpu().name().c_str(), value)};
        }
        kernel.max_dynamic_shared_bytes = value;
    });
}

TILEWRIGHT_SIM_API Status cudaFuncGetAttributes(FunctionAttributes* result, const void* function) {
    return api([&](Runtime& runtime) {
        const Kernel& kernel = runtime.kernel(function);
        FunctionAttributes& attributes = required(result) = {};
        attributes.shared_bytes = kernel.program->static_shared_bytes;
        attributes.local_bytes = kernel.program->local_bytes;
        attributes.max_threads = max_threads(kernel);
        attributes.registers = std::min(registers_per_thread(kernel), 255);
        attributes.ptx_version = kernel.binary->module->target.capability;
        attributes.binary_version = runtime.gpu().capability;
        attributes.max_dynamic_shared_bytes = max_dynamic_shared_bytes(kernel);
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
        required(blocks) =
            blocks_per_sm(runtime.gpu(), runtime.kernel(function), threads, shared_bytes);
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
        required(clusters) =
            resident_clusters(runtime.gpu(), runtime.kernel(function), required(config));
    });
}

TILEWRIGHT_SIM_API Status cudaOccupancyMaxPotentialClusterSize(int* size, const void* function,
                                                               const LaunchConfig*) {
    return api([&](Runtime& runtime) {
        required(size) = Gpu::portable_cluster_blocks
                         << runtime.kernel(function).allows_large_clusters;
    });
}
