#include "host/kernel.hpp"

#include <algorithm>
#include <cstring>

namespace tilewright::sim {
namespace {

const Function& find_kernel(const LoadedModule& module, const std::string& name, const Gpu& gpu) {
    const auto found = module.syntax.functions.find(name);
    if (found == module.syntax.functions.end() || !found->second.is_kernel) {
        throw Failure{symbol_not_found, "the PTX has no kernel named " + name};
    }
    if (!gpu.compiles(module.target)) {
        throw Failure{no_kernel_image,
                      "an " + gpu.name() + " GPU does not load PTX for " + module.target.text()};
    }
    return found->second;
}

}  // namespace

Kernel::Kernel(const LoadedModule& module, const std::string& name, const Gpu& gpu)
    : module(module),
      gpu(gpu),
      function(find_kernel(module, name, gpu)),
      program(std::move(Linker(module, function, gpu).program)),
      required_cluster(function.required_cluster.value_or(Dim3{0, 0, 0})) {}

int Kernel::registers_per_thread() const {
    if (!program.sets_register_count) return 32;
    if (function.max_registers) return round_up(function.max_registers, 8);
    const uint64_t threads =
        function.required_threads.value_or(function.max_threads.value_or(Dim3{1024})).count();
    return std::min<uint64_t>(
        256, Gpu::registers_per_sm / (round_up(threads, 128) * function.min_blocks) / 8 * 8);
}

uint64_t Kernel::max_threads() const {
    return std::min<uint64_t>(Gpu::max_block_threads,
                              function.max_threads.value_or(Dim3{Gpu::max_block_threads}).count());
}

uint32_t Kernel::dynamic_shared_limit() const {
    const uint32_t fixed = std::min(program.static_shared_bytes, Gpu::default_shared_bytes);
    return max_dynamic_shared_bytes.value_or(Gpu::default_shared_bytes - fixed);
}

int Kernel::blocks_per_sm(uint64_t threads, size_t dynamic_shared) const {
    if (threads == 0 || threads > max_threads() || dynamic_shared > dynamic_shared_limit())
        return 0;
    threads = round_up(threads, warp_size);
    const uint64_t shared =
        round_up(gpu.reserved_shared_bytes() + program.static_shared_bytes + dynamic_shared, 128);
    return std::min({uint64_t(gpu.blocks_per_sm), gpu.threads_per_sm / threads,
                     gpu.shared_bytes_per_sm() / std::max<uint64_t>(shared, 1),
                     Gpu::registers_per_sm / (threads * std::max(registers_per_thread(), 8))});
}

void Kernel::refuse(Status status, const std::string& reason) const {
    throw Failure{status, "cannot launch " + program.name + ": " + reason};
}

std::optional<Dim3> Kernel::cluster_of(const LaunchConfig& config) const {
    std::optional<Dim3> cluster;
    if (required_cluster.count() != 0) cluster = required_cluster;
    if (const auto* attribute = config.find(LaunchAttribute::cluster_dimension)) {
        const Dim3 asked{attribute->value[0], attribute->value[1], attribute->value[2]};
        if (cluster && *cluster != asked) {
            refuse(invalid_cluster_size, "it was compiled for clusters of " + cluster->text());
        }
        if (asked != Dim3{0, 0, 0}) cluster = asked;
    }
    if (!cluster) return {};
    const uint32_t limit =
        !gpu.has_clusters() ? 1 : Gpu::portable_cluster_blocks << allows_large_clusters;
    if (cluster->count() == 0 || std::max({cluster->x, cluster->y, cluster->z}) > limit ||
        cluster->count() > limit) {
        refuse(invalid_cluster_size, format("a cluster must have 1 to %u blocks, not %s", limit,
                                            cluster->text().c_str()));
    }
    return cluster;
}

uint64_t Kernel::resident_clusters(const LaunchConfig& config) const {
    const int per_sm = blocks_per_sm(config.block.count(), config.dynamic_shared_bytes);
    return gpu.sms * per_sm / cluster_of(config).value_or(Dim3{}).count();
}

void Kernel::check_shape(const LaunchConfig& config, Dim3 cluster) const {
    const Dim3 grid = config.grid, block = config.block;
    if (grid.count() == 0 || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
        refuse(invalid_value, "the grid " + grid.text() + " is empty or too large");
    }
    if (block.count() == 0 || block.x > 1024 || block.y > 1024 || block.z > 64 ||
        block.count() > max_threads()) {
        refuse(invalid_value, format("a block must have 1 to %lu threads, not %s", max_threads(),
                                     block.text().c_str()));
    }
    if (function.required_threads.value_or(block) != block) {
        refuse(invalid_value, "it needs blocks of " + function.required_threads->text());
    }
    const uint32_t room = gpu.max_shared_bytes - program.static_shared_bytes;
    if (config.dynamic_shared_bytes > room) {
        refuse(invalid_value,
               format("it has room for %u bytes of dynamic shared memory on %s, not %zu", room,
                      gpu.name().c_str(), config.dynamic_shared_bytes));
    }
    if (config.dynamic_shared_bytes > dynamic_shared_limit()) {
        refuse(
            invalid_value,
            format("it may have %u bytes of dynamic shared memory, not %zu. "
                   "cudaFuncAttributeMaxDynamicSharedMemorySize raises that to at most %u on %s",
                   dynamic_shared_limit(), config.dynamic_shared_bytes, room, gpu.name().c_str()));
    }
    if (grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z) {
        refuse(invalid_cluster_size,
               "the cluster " + cluster.text() + " does not divide the grid " + grid.text());
    }
}

Launch Kernel::prepare(const LaunchConfig& config, GlobalMemory& memory, Log& log,
                       const void* const* arguments) {
    const std::optional<Dim3> cluster = cluster_of(config);
    check_shape(config, cluster.value_or(Dim3{}));
    Launch launch{.gpu = gpu,
                  .memory = memory,
                  .log = log,
                  .program = program,
                  .grid = config.grid,
                  .block = config.block,
                  .cluster = cluster.value_or(Dim3{}),
                  .explicit_cluster = cluster.has_value(),
                  .dynamic_shared_bytes = uint32_t(config.dynamic_shared_bytes),
                  .registers = registers_per_thread(),
                  .max_resident_clusters = resident_clusters(config),
                  .parameters = std::vector<uint8_t>(program.parameter_bytes)};
    if (launch.max_resident_clusters == 0)
        refuse(launch_out_of_resources, "no block fits on an SM");
    for (size_t i = 0; i < program.parameters.size(); ++i) {
        if (!arguments || !arguments[i]) refuse(invalid_value, "an argument is missing");
        std::memcpy(launch.parameters.data() + program.parameters[i].offset, arguments[i],
                    program.parameters[i].bytes);
    }
    return launch;
}

}  // namespace tilewright::sim
