// A kernel that is linked for a GPU: its occupancy, and the launches that it accepts.
#pragma once

#include "host/abi.hpp"
#include "isa/linker.hpp"

namespace tilewright::sim {

class Kernel {
public:
    /// Throws Failure, MalformedPtx or Unsupported.
    Kernel(const LoadedModule& module, const std::string& name, const Gpu& gpu);

    /// Only the assembler knows the true count. This is the bound that the kernel gives it, if it
    /// sets register counts of its own, and otherwise a typical small number.
    int registers_per_thread() const;
    uint64_t max_threads() const;
    uint32_t dynamic_shared_limit() const;
    int blocks_per_sm(uint64_t threads, size_t dynamic_shared) const;
    uint64_t resident_clusters(const LaunchConfig& config) const;

    /// Copies the arguments. Refuses a launch that a GPU would refuse.
    Launch prepare(const LaunchConfig& config, GlobalMemory& memory, Log& log,
                   const void* const* arguments);
    [[noreturn]] void refuse(Status status, const std::string& reason) const;

    const LoadedModule& module;
    const Gpu& gpu;
    const Function& function;
    Program program;
    std::optional<uint32_t> max_dynamic_shared_bytes;
    Dim3 required_cluster;
    bool allows_large_clusters = false;

private:
    std::optional<Dim3> cluster_of(const LaunchConfig& config) const;
    void check_shape(const LaunchConfig& config, Dim3 cluster) const;
};

}  // namespace tilewright::sim
