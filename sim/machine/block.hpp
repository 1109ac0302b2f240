// A thread block: its memories, its barriers and its warps.
#pragma once

#include <deque>
#include <map>

#include "machine/warp.hpp"

namespace tilewright::sim {

/// A 32-bit shared address holds the rank of its block from this bit up, as on the hardware.
inline constexpr int shared_rank_shift = 24;

struct Mbarrier {
    Block* block = nullptr;
    uint32_t offset = 0;
    int slot = -1;
    bool valid = false;
    uint32_t phase = 0;
    int64_t expected = 0, pending = 0, bytes = 0;
    uint32_t time = 1;  // counts phases too, but across initializations
    Clock gathered, published;

    /// Adds to the expected bytes, then arrives, and completes the phase if nothing is left.
    void update(Origin origin, int64_t more_bytes, int64_t arrivals);
    std::string describe() const;
};

struct NamedBarrier {
    int arrived = 0;   // warps
    int expected = 0;  // 0 for all that have not exited
    uint32_t votes = 0, voters = 0;
    std::vector<Warp*> waiting;
    Clock gathered;
};

struct TensorMemory {
    static constexpr int lanes = 128, columns = 512;
    static constexpr int granules_per_column = lanes / 16;

    struct Allocation {
        uint32_t size;
        Origin origin;
    };

    std::vector<uint32_t> cells;  // by column, then lane
    Shadow shadow;
    std::map<uint32_t, Allocation> allocations;  // by first column
    uint32_t last_size = columns;
    bool relinquished = false;
    uint32_t pair_operations = 0;

    uint32_t& cell(int lane, int column) { return cells[column * lanes + lane]; }
};

/// A tensor map as a block last acquired it, and each thread's first fence that saw those bytes.
struct AcquiredMap {
    std::vector<uint8_t> bytes;
    std::map<int, Access> fences;
};

struct Block {
    Block(Cluster& cluster, int rank);

    /// Checks and records an access to shared memory.
    void touch(const Accessor& who, uint32_t offset, uint32_t size);
    /// Ends an access that `touch` recorded as in flight.
    void land(const Access& access, uint32_t offset, uint32_t size);
    /// The same as `touch`, for some lanes of one column of tensor memory.
    void touch_tensor(const Accessor& who, int first_lane, int lane_count, int column);
    void report_conflicts(const Accessor& who, bool in_tensor_memory);

    void settle(NamedBarrier& barrier);
    void threads_left(Warp& warp, Mask lanes);
    uint32_t address_of(uint32_t offset) const { return rank << shared_rank_shift | offset; }

    Cluster& cluster;
    const int rank;
    const Dim3 index;
    std::vector<uint8_t> shared;
    Shadow shadow;
    std::vector<Conflict> conflicts;
    std::map<uint32_t, Mbarrier> mbarriers;
    std::array<NamedBarrier, 16> named_barriers;
    TensorMemory tensor;
    /// Tensor maps in global memory, by their addresses.
    std::map<uint8_t*, Access> unreleased_maps;
    std::map<const uint8_t*, AcquiredMap> acquired_maps;
    int spare_registers = 0;
    bool saw_cancel_fail = false;
    /// A thread has run griddepcontrol.launch_dependents that may come before the block's wait.
    bool releases_early = false;

    std::deque<Warp> warps;
    int live_warps;
    Clock exited;    // what its exited threads knew
    Clock outlived;  // what other blocks did before a cluster barrier that it waited for
    bool has_outside_users = false;

private:
    void check_exit(Origin last);
};

}  // namespace tilewright::sim
