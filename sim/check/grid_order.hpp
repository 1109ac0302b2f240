// What orders the accesses of different clusters: releases and acquires in global memory.
//
// A clock for the whole grid would be too large. So each cluster keeps its own clocks, an acquire
// is noted as an event of its thread, and an order is looked for only when two accesses conflict.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "check/shadow.hpp"

namespace tilewright::sim {

class GridOrder {
public:
    struct Release {
        uint32_t cluster;
        std::shared_ptr<Clock> clock;
    };
    /// An address with its releases, in order.
    struct Flag {
        std::vector<Release> releases;
        bool is_sealed = false;  // another cluster has read the last of them
    };
    /// A read, which follows the first `count` releases of its flag.
    struct Sighting {
        const Flag* flag = nullptr;
        size_t count = 0;
    };

    void release(const void* address, uint32_t cluster, std::shared_ptr<Clock> clock);
    /// Its count is 0 if nothing has been released there.
    Sighting read(const void* address, uint32_t cluster);
    /// Whoever knows `event` knows what the releases knew.
    void acquire(Sighting sighting, uint32_t cluster, const Access& event);

    /// Whether a chain of releases and acquires leads from an earlier access to `who`.
    bool orders(const Access& earlier, uint32_t earlier_cluster, const Accessor& who,
                uint32_t cluster);

private:
    struct Acquire {
        size_t count;
        Access event;
    };
    struct History {
        std::vector<Sighting> releases;  // each as a read just after it would see it
        std::map<const Flag*, std::vector<Acquire>> acquires;
    };

    /// The release that knows `earlier`, among those that `start` follows by any number of steps.
    Sighting search(Sighting start, const Access& earlier, uint32_t earlier_cluster);

    std::unordered_map<const void*, Flag> flags_;
    std::unordered_map<uint32_t, History> histories_;
};

}  // namespace tilewright::sim
