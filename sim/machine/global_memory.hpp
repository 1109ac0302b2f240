// Device memory. A device address is the host address of the bytes.
#pragma once

#include <map>

#include "base/base.hpp"

namespace tilewright::sim {

class GlobalMemory {
public:
    /// Numbered as cudaMemoryType is. `registered` is pinned memory that the program owns.
    enum Kind { pinned = 1, device = 2, managed = 3, registered };

    struct Allocation {
        uint64_t address = 0, size = 0;
        Kind kind = device;

        bool holds(uint64_t start, uint64_t bytes) const {
            return start - address <= size && bytes <= size - (start - address);
        }
    };

    static constexpr uint64_t capacity = uint64_t{64} << 30;
    /// Beyond this an allocation starts as zeros, so that huge and sparsely used ones stay cheap.
    static constexpr uint64_t max_garbage = 64 << 20;

    GlobalMemory() = default;
    GlobalMemory(const GlobalMemory&) = delete;
    ~GlobalMemory();

    /// Null when there is no room.
    void* allocate(uint64_t size, Kind kind);
    /// The same, but it holds zeros, and costs nothing until it is used.
    void* allocate_zeros(uint64_t size, Kind kind);
    void adopt(void* pointer, uint64_t size);
    /// False unless an allocation starts at `pointer`.
    bool release(void* pointer);
    uint64_t used() const { return used_; }

    /// The allocation that holds the byte, or null.
    const Allocation* find(uint64_t address) const;
    bool holds(uint64_t address, uint64_t bytes) {
        return latest_.holds(address, bytes) || look_up(address, bytes);
    }
    /// Says where a stray address lies.
    std::string describe(uint64_t address) const;

private:
    bool look_up(uint64_t address, uint64_t bytes);

    std::map<uint64_t, Allocation> allocations_;
    Allocation latest_;
    uint64_t used_ = 0;
};

}  // namespace tilewright::sim
