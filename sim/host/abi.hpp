// The parts of the CUDA runtime's binary interface that the simulator implements. They are
// declared here so that it builds with no toolkit; a test compares them with the real headers.
#pragma once

#include "base/base.hpp"

#define TILEWRIGHT_SIM_API extern "C" [[gnu::visibility("default")]]

namespace tilewright::sim {

inline constexpr int runtime_version = 13000;

enum Status : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    invalid_configuration = 9,
    invalid_pitch = 12,
    invalid_symbol = 13,
    invalid_device_function = 98,
    invalid_device = 101,
    no_kernel_image = 209,
    invalid_ptx = 218,
    invalid_handle = 400,
    symbol_not_found = 500,
    illegal_address = 700,
    launch_out_of_resources = 701,
    launch_timeout = 702,
    misaligned_address = 716,
    launch_failure = 719,
    cooperative_launch_too_large = 720,
    invalid_cluster_size = 912,
};

/// Thrown to fail an API call. The reason may be empty.
struct Failure {
    Status status;
    std::string reason = {};
};

/// The pointer's target, or a failed call for a null pointer.
template <class T>
T& required(T* pointer) {
    if (!pointer) throw Failure{invalid_value};
    return *pointer;
}

struct LaunchAttribute {
    enum Id : int { cooperative = 2, cluster_dimension = 4, programmatic = 6 };

    Id id;
    alignas(8) uint32_t value[16];
};

struct LaunchConfig {
    Dim3 grid, block;
    size_t dynamic_shared_bytes = 0;
    void* stream = nullptr;
    const LaunchAttribute* attributes = nullptr;
    unsigned attribute_count = 0;

    const LaunchAttribute* find(LaunchAttribute::Id id) const {
        for (unsigned i = 0; i < attribute_count; ++i) {
            if (attributes[i].id == id) return &attributes[i];
        }
        return nullptr;
    }
    bool has(LaunchAttribute::Id flag) const { return find(flag) && find(flag)->value[0]; }
};

struct FunctionAttributes {
    size_t shared_bytes, constant_bytes, local_bytes;
    int max_threads, registers, ptx_version, binary_version, cache_mode;
    int max_dynamic_shared_bytes, carveout, needs_cluster;
    int cluster[3];
    int cluster_policy, allows_large_clusters;
    int reserved[16];
};

struct PointerAttributes {
    int type, device;
    const void *device_pointer, *host_pointer;
    long reserved[8];
};

}  // namespace tilewright::sim
