#include "machine/global_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace tilewright::sim {
namespace {

// Untouched pages cost nothing, and keep an overrun from landing in the next allocation.
constexpr uint64_t gap = 1 << 20;

}  // namespace

GlobalMemory::~GlobalMemory() {
    while (!allocations_.empty()) release(reinterpret_cast<void*>(allocations_.begin()->first));
}

void* GlobalMemory::allocate(uint64_t size, Kind kind) {
    void* pointer = allocate_zeros(size, kind);
    return pointer ? std::memset(pointer, garbage_byte, std::min(size, max_garbage)) : nullptr;
}

void* GlobalMemory::allocate_zeros(uint64_t size, Kind kind) {
    if (size > capacity - used_) return nullptr;
    void* pointer = mmap(nullptr, size + gap, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pointer == MAP_FAILED) return nullptr;
    allocations_[uint64_t(pointer)] = {uint64_t(pointer), size, kind};
    used_ += size;
    return pointer;
}

void GlobalMemory::adopt(void* pointer, uint64_t size) {
    allocations_[uint64_t(pointer)] = {uint64_t(pointer), size, registered};
}

bool GlobalMemory::release(void* pointer) {
    const auto entry = allocations_.find(uint64_t(pointer));
    if (entry == allocations_.end()) return false;
    if (entry->second.kind != registered) {
        munmap(pointer, entry->second.size + gap);
        used_ -= entry->second.size;
    }
    allocations_.erase(entry);
    latest_ = {};
    return true;
}

const GlobalMemory::Allocation* GlobalMemory::find(uint64_t address) const {
    auto entry = allocations_.upper_bound(address);
    if (entry == allocations_.begin() || !(--entry)->second.holds(address, 1)) return nullptr;
    return &entry->second;
}

bool GlobalMemory::look_up(uint64_t address, uint64_t bytes) {
    if (const Allocation* allocation = find(address)) latest_ = *allocation;
    return latest_.holds(address, bytes);
}

std::string GlobalMemory::describe(uint64_t address) const {
    // The gap below an allocation belongs to its lower neighbour, so the nearer one is named.
    auto entry = allocations_.upper_bound(address + gap / 2);
    if (entry != allocations_.begin()) {
        const Allocation& near = (--entry)->second;
        if (address < near.address + near.size + gap / 2) {
            return format("offset %ld of an allocation of %lu bytes",
                          int64_t(address - near.address), near.size);
        }
    }
    return format("address 0x%lx, which is not in device memory", address);
}

}  // namespace tilewright::sim
