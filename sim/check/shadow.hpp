// Remembers the accesses to a memory, and finds those that nothing orders with a new one.
#pragma once

#include <algorithm>
#include <vector>

#include "check/clock.hpp"

namespace tilewright::sim {

enum class Agent : uint8_t {
    thread,
    copy,        // asynchronous, in the generic proxy: cp.async, st.async, tensor memory
    async_proxy  // bulk copies, and matrix instructions reading shared memory
};

struct Access {
    /// The time of an access that has no known end yet.
    static constexpr uint32_t in_flight = UINT32_MAX;

    // It is over for whoever has seen `time` in slot + lane, for each of `lanes`.
    uint16_t slot = 0;
    uint16_t parts = 0;  // of its granule
    uint32_t time = in_flight;
    Mask lanes = 1;
    uint32_t instruction = 0;
    uint16_t issuer = 0;  // the slot of a thread
    Agent agent = Agent::thread;
    bool writes : 1 = false;
    bool atomic : 1 = false;  // two of these never race
};

/// A new access, and what its issuer knows.
struct Accessor {
    Access access;
    const Clock* clock = nullptr;
    int warp_slot = -1;
    Mask lanes = 0;
    uint32_t converged = 0;
    int in_order_with = -1;   // a queue whose earlier operations need no wait
    bool same_value = false;  // a store that changes nothing does not race with other stores
    /// In tensor memory: what the warp knew at its last tcgen05.fence::after_thread_sync.
    const Clock* at_tensor_fence = nullptr;

    /// The lanes of `earlier` that are not known to be over.
    Mask unordered(const Access& earlier) const;
    /// Whether some of its lanes are, or it is by the same warp.
    bool follows_some(const Access& earlier) const {
        return earlier.slot == warp_slot || unordered(earlier) != earlier.lanes;
    }
};

struct Conflict {
    enum Kind { absent, unwritten, unordered, unfenced, no_fence_before_sync, no_fence_after_sync };

    Kind kind;
    uint32_t granule;
    Access earlier;  // `parts` and `lanes` are narrowed to the ones at fault
};

/// Calls `visit(granule, parts)` for the granules that hold a range.
template <class Visit>
void for_each_granule(uint64_t start, uint64_t size, Visit visit) {
    for (const uint64_t end = start + size; start < end; start = (start | 15) + 1) {
        visit(start / 16, uint16_t(low_bits(std::min<uint64_t>(end - start, 16)) << start % 16));
    }
}

/// A granule has 16 parts: bytes of shared memory, or lanes of one column of tensor memory.
class Shadow {
public:
    explicit Shadow(size_t granules = 0) : granules_(granules) {}

    /// Records the access, and appends whatever is wrong with it to `conflicts`.
    void access(const Accessor& who, uint32_t granule, uint16_t parts,
                std::vector<Conflict>& conflicts);
    /// Gives an access that was in flight its end.
    void land(const Access& access, uint32_t granule, uint16_t parts);
    /// Appends the accesses to a granule that are not over for `who`.
    void find_unfinished(const Accessor& who, uint32_t granule,
                         std::vector<Conflict>& conflicts) const;
    /// Makes any access to these parts a fault.
    void remove(uint32_t granule, uint16_t parts) { granules_[granule].absent |= parts; }
    void forget(uint32_t granule) { granules_[granule] = {}; }
    size_t size() const { return granules_.size(); }

private:
    struct Granule {
        std::vector<Access> writes, reads;
        uint16_t written = 0, absent = 0;
    };
    std::vector<Granule> granules_;
};

}  // namespace tilewright::sim
