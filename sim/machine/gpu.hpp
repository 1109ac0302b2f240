// The GPUs that can be simulated, and which compiled images each one loads.
#pragma once

#include <optional>
#include <string_view>

#include "base/base.hpp"

namespace tilewright::sim {

struct Target {
    int capability = 0;  // 120 for 12.0
    char suffix = 0;     // 'a', 'f' or none

    /// Takes "sm_120a", "12.0a", "compute_120a", "SM120A" and the like.
    static std::optional<Target> parse(std::string_view text);
    std::string text() const;
};

struct Gpu {
    static constexpr int max_block_threads = 1024;
    static constexpr int registers_per_sm = 65536;
    static constexpr uint32_t default_shared_bytes = 48 * 1024;
    static constexpr uint32_t portable_cluster_blocks = 8;

    int capability;
    int sms;
    uint32_t max_shared_bytes;  // of one block
    int threads_per_sm, blocks_per_sm;

    /// A later member of a family from sm_100 on borrows the nearest earlier member's figures. Null
    /// for any other unknown capability.
    static const Gpu* find(int capability);
    static std::string known_names();

    std::string name() const { return Target{capability}.text(); }
    /// The system's share of each block, which sits at the lowest addresses.
    uint32_t reserved_shared_bytes() const { return capability >= 80 ? 1024 : 0; }
    uint32_t shared_bytes_per_sm() const { return max_shared_bytes + reserved_shared_bytes(); }
    bool has_clusters() const { return capability >= 90; }
    bool compiles(Target ptx) const;
    bool loads(Target cubin) const;
};

}  // namespace tilewright::sim
