// Turns an instruction's address into bytes of some memory, checking bounds and alignment.
#pragma once

#include "machine/grid.hpp"
#include "ptx/syntax.hpp"

namespace tilewright::sim {

// Generic addresses of the other state spaces lie far above any host address.
inline constexpr uint64_t shared_window = uint64_t{0x71} << 56;
inline constexpr uint64_t local_window = uint64_t{0x72} << 56;
inline constexpr uint64_t parameter_window = uint64_t{0x73} << 56;

/// The space that a generic address points into.
Space space_of(uint64_t generic);

/// An operand of the form [base + offset].
struct Address {
    Space space = Space::generic;
    Reg base;
    uint64_t offset = 0;

    uint64_t value(const Warp& warp, int lane) const { return warp.in(base)[lane] + offset; }
};

struct Place {
    uint8_t* data = nullptr;  // null after a fault
    Space space = Space::global;
    Block* block = nullptr;  // for shared memory
    uint32_t offset = 0;

    explicit operator bool() const { return data != nullptr; }
    bool is_global() const { return data && space == Space::global; }
    /// The same offset in another block.
    Place in(Block& other) const { return {&other.shared[offset], space, &other, offset}; }
};

/// Reports a fault and gives an empty place unless the bytes exist and are aligned.
Place locate(Warp& warp, int lane, Space space, uint64_t address, uint64_t size,
             uint32_t alignment);

inline Place locate(Warp& warp, int lane, const Address& address, uint64_t size,
                    uint32_t alignment) {
    return locate(warp, lane, address.space, address.value(warp, lane), size, alignment);
}

/// The same, for an operand that must be in shared memory even if its address is generic.
Place locate_shared(Warp& warp, int lane, const Address& address, uint64_t size,
                    uint32_t alignment);

/// Checks and records an access, if other threads can reach its place.
inline void touch(Warp& warp, const Accessor& who, const Place& place, uint32_t size) {
    if (place.block) return place.block->touch(who, place.offset, size);
    if (place.is_global()) warp.cluster.touch_global(who, place.data, size);
}

/// The block of that rank in the cluster, or null after a report if it cannot be reached.
Block* reach_block(Warp& warp, int lane, uint32_t rank);

/// The initialized mbarrier at a place, or null after a report.
Mbarrier* find_mbarrier(Warp& warp, int lane, const Place& place);

/// Where a swizzle with rows of `width` bytes, moving `atom` bytes at a time, puts an address.
constexpr uint32_t swizzle(uint32_t address, uint32_t width, uint32_t atom = 16) {
    return address ^ (address >> 7 & (width / atom - 1)) * atom;
}

}  // namespace tilewright::sim
