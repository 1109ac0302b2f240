#include "machine/address.hpp"

namespace tilewright::sim {
namespace {

[[gnu::cold]] Place stray(Warp& warp, int lane, uint64_t size, const std::string& where) {
    warp.report(Fault::out_of_bounds, lane, format("it uses %lu bytes at %s", size, where.c_str()));
    return {};
}

Place locate_in_cluster(Warp& warp, int lane, Space space, uint32_t address, uint64_t size) {
    const uint32_t rank = address >> shared_rank_shift;
    const uint32_t offset = address & low_bits(shared_rank_shift);
    const uint32_t start = warp.cluster.launch.gpu.reserved_shared_bytes();
    const bool is_own = int(rank) == warp.block.rank;
    if (offset < start && warp.cluster.launch.program.names_reserved_shared) {
        warp.refuse("an address in the shared memory that the system reserves");
    }
    if (offset < start || offset + size > warp.block.shared.size() ||
        (!is_own && space == Space::shared)) {
        return stray(warp, lane, size,
                     format("shared address 0x%x; the block's addresses are 0x%x to 0x%x", address,
                            warp.block.address_of(start),
                            warp.block.address_of(warp.block.shared.size()) - 1));
    }
    Block* block = is_own ? &warp.block : reach_block(warp, lane, rank);
    return block ? Place{block->shared.data() + offset, Space::shared, block, offset} : Place{};
}

}  // namespace

Space space_of(uint64_t generic) {
    // Rounding keeps an address just below a window with that window.
    switch ((generic + (uint64_t{1} << 55)) & ~low_bits(56)) {
        case shared_window:
            return Space::shared_cluster;
        case local_window:
            return Space::local;
        case parameter_window:
            return Space::param;
        default:
            return Space::global;
    }
}

Place locate(Warp& warp, int lane, Space space, uint64_t address, uint64_t size,
             uint32_t alignment) {
    Launch& launch = warp.cluster.launch;
    if (space == Space::generic) space = space_of(address);
    // The parameters of a device function live in local memory.
    if (space == Space::param && space_of(address) != Space::param) space = Space::local;
    if (address & (alignment - 1)) {
        const std::string where = space == Space::global ? launch.memory.describe(address)
                                                         : format("0x%x", uint32_t(address));
        warp.report(
            Fault::misaligned, lane,
            format("its address must be a multiple of %u, but is %s", alignment, where.c_str()));
        return {};
    }
    if (space == Space::shared || space == Space::shared_cluster) {
        return locate_in_cluster(warp, lane, space, address, size);
    }
    if (space == Space::global) {
        if (launch.memory.holds(address, size)) return {reinterpret_cast<uint8_t*>(address)};
        return stray(warp, lane, size, launch.memory.describe(address));
    }
    const bool is_local = space == Space::local;
    const uint32_t offset = address;
    const uint32_t limit = is_local ? launch.program.local_bytes : launch.program.parameter_bytes;
    if (offset + size > limit) {
        return stray(warp, lane, size,
                     format("offset %d of %u bytes of %s", int32_t(offset), limit,
                            is_local ? "local memory" : "parameters"));
    }
    return {(is_local ? warp.local_memory(lane) : launch.parameters.data()) + offset, space};
}

Place locate_shared(Warp& warp, int lane, const Address& address, uint64_t size,
                    uint32_t alignment) {
    const Place place = locate(warp, lane, address, size, alignment);
    if (!place || place.block) return place;
    return stray(warp, lane, size, "an address that is not in shared memory");
}

Block* reach_block(Warp& warp, int lane, uint32_t rank) {
    Cluster& cluster = warp.cluster;
    if (rank >= cluster.blocks.size()) {
        warp.report(
            Fault::out_of_bounds, lane,
            format("it reaches for rank %u in a cluster of %zu", rank, cluster.blocks.size()));
        return nullptr;
    }
    Block& block = cluster.blocks[rank];
    if (&block == &warp.block) return &block;
    block.has_outside_users = true;
    if (block.live_warps == 0) {
        warp.report(Fault::race, lane,
                    "it reaches into block " + block.index.text() + ", which has exited");
    } else if (cluster.barrier.phase == 0) {
        warp.report(Fault::race, lane,
                    "it reaches into block " + block.index.text() +
                        " before any cluster barrier has shown that block to be running");
    }
    return &block;
}

Mbarrier* find_mbarrier(Warp& warp, int lane, const Place& place) {
    if (!place) return nullptr;
    const auto entry = place.block->mbarriers.find(place.offset);
    if (entry != place.block->mbarriers.end() && entry->second.valid) return &entry->second;
    warp.report(Fault::uninitialized, lane,
                format("no mbarrier.init has made an mbarrier at shared address 0x%x",
                       place.block->address_of(place.offset)));
    return nullptr;
}

}  // namespace tilewright::sim
