#include "machine/block.hpp"

#include <algorithm>

#include "machine/grid.hpp"

namespace tilewright::sim {
namespace {

Fault classify(const Conflict& conflict, bool in_tensor_memory) {
    if (conflict.kind >= Conflict::no_fence_before_sync) return Fault::tcgen05_fence;
    if (in_tensor_memory) return Fault::tensor_memory;
    if (conflict.kind == Conflict::absent) return Fault::out_of_bounds;
    if (conflict.kind == Conflict::unwritten) return Fault::uninitialized;
    if (conflict.kind == Conflict::unfenced) return Fault::proxy_fence;
    return conflict.earlier.agent == Agent::thread ? Fault::race : Fault::async_hazard;
}

std::string explain(const Conflict& conflict) {
    const char* other = conflict.earlier.writes ? "write" : "read";
    if (conflict.kind == Conflict::absent) return "which is outside every __shared__ variable";
    if (conflict.kind == Conflict::unwritten) return "which nothing has written";
    if (conflict.kind == Conflict::unfenced) {
        return format("with no fence.proxy.async after the %s below", other);
    }
    if (conflict.kind == Conflict::no_fence_before_sync) {
        return format(
            "but no tcgen05.fence::before_thread_sync lies between the %s below and its barrier",
            other);
    }
    if (conflict.kind == Conflict::no_fence_after_sync) {
        return format("with no tcgen05.fence::after_thread_sync since it waited for the %s below",
                      other);
    }
    if (conflict.earlier.agent == Agent::thread) {
        return format("and no barrier orders that after the %s below", other);
    }
    return format("without having waited for the asynchronous %s below", other);
}

}  // namespace

void Mbarrier::update(Origin origin, int64_t more_bytes, int64_t arrivals) {
    Cluster& cluster = block->cluster;
    cluster.progress();
    if (block->live_warps == 0) {
        return cluster.report(Fault::async_hazard, origin,
                              "it signals an mbarrier of a block that has exited");
    }
    if (!valid || arrivals > pending || std::abs(bytes + more_bytes) >= 1 << 20) {
        const char* problem = !valid               ? "it signals an invalidated "
                              : arrivals > pending ? "too many arrivals on "
                                                   : "2^20 bytes or more are expected on ";
        return cluster.report(Fault::invalid_operation, origin, problem + describe());
    }
    bytes += more_bytes;
    pending -= arrivals;
    if (pending != 0 || bytes != 0) return;
    gathered.advance(slot, time++);
    published = gathered;
    ++phase;
    pending = expected;
}

std::string Mbarrier::describe() const {
    return format("the mbarrier at 0x%x (phase %u, missing %ld of %ld arrivals and %ld bytes)",
                  offset, phase, pending, expected, bytes);
}

Block::Block(Cluster& cluster, int rank)
    : cluster(cluster),
      rank(rank),
      index(cluster.launch.block_index(cluster.index, rank)),
      shared(cluster.launch.shared_end(), garbage_byte),
      shadow((shared.size() + 15) / 16),
      live_warps(cluster.launch.warps()) {
    for (int warp = 0; warp < live_warps; ++warp) warps.emplace_back(*this, warp);
    for (const uint32_t gap : cluster.launch.program.shared_gaps) {
        for_each_granule(gap, Program::gap_bytes,
                         [&](uint32_t granule, uint16_t parts) { shadow.remove(granule, parts); });
    }
}

void Block::touch(const Accessor& who, uint32_t offset, uint32_t size) {
    has_outside_users |= who.access.agent == Agent::async_proxy;
    for_each_granule(offset, size, [&](uint32_t granule, uint16_t parts) {
        shadow.access(who, granule, parts, conflicts);
    });
    if (!conflicts.empty()) report_conflicts(who, false);
}

void Block::land(const Access& access, uint32_t offset, uint32_t size) {
    for_each_granule(offset, size, [&](uint32_t granule, uint16_t parts) {
        shadow.land(access, granule, parts);
    });
}

void Block::touch_tensor(const Accessor& who, int first_lane, int lane_count, int column) {
    for_each_granule(column * TensorMemory::lanes + first_lane, lane_count,
                     [&](uint32_t granule, uint16_t parts) {
                         tensor.shadow.access(who, granule, parts, conflicts);
                     });
    if (!conflicts.empty()) report_conflicts(who, true);
}

void Block::report_conflicts(const Accessor& who, bool in_tensor_memory) {
    const Origin origin{who.access.instruction, who.access.issuer};
    for (const Conflict& conflict : conflicts) {
        const Fault fault = classify(conflict, in_tensor_memory);
        std::optional<Origin> other;
        if (conflict.kind >= Conflict::unordered) other = origin_of(conflict.earlier);
        if (cluster.has_reported(fault, origin, other)) continue;
        const uint32_t part = conflict.granule * 16 + first_lane(conflict.earlier.parts);
        const std::string place =
            in_tensor_memory ? format("lane %u, column %u of tensor memory",
                                      part % TensorMemory::lanes, part / TensorMemory::lanes)
                             : format("shared address 0x%x", address_of(part));
        cluster.report(fault, origin,
                       format("it %s %s, %s", who.access.writes ? "writes" : "reads", place.c_str(),
                              explain(conflict).c_str()),
                       other);
    }
    conflicts.clear();
}

void Block::settle(NamedBarrier& barrier) {
    if (barrier.arrived == 0) return;
    if (barrier.arrived < (barrier.expected ? barrier.expected : live_warps)) return;
    if (barrier.expected == 0) barrier.gathered.join(exited);
    for (Warp* warp : barrier.waiting) {
        warp->clocks.acquire(all_lanes, barrier.gathered);
        warp->awaited_barrier = nullptr;
        warp->barrier_votes = barrier.votes;
        warp->barrier_voters = barrier.voters;
    }
    barrier = {};
    ++cluster.changes;
}

void Block::threads_left(Warp& warp, Mask lanes) {
    cluster.progress();
    cluster.threads_left(warp, lanes);
    if (warp.live != 0) return;
    --live_warps;
    for (NamedBarrier& barrier : named_barriers) settle(barrier);
    if (live_warps == 0) check_exit(warp.origin(first_lane(lanes)));
}

void Block::check_exit(Origin last) {
    if (!releases_early && exited.seen(cluster.wait_slot)) cluster.grid.holds_dependents = true;
    for (const auto& [column, allocation] : tensor.allocations) {
        cluster.report(Fault::tensor_memory, allocation.origin,
                       format("the block exits without freeing these %u columns", allocation.size));
    }
    if (!has_outside_users) return;
    outlived.join(exited);
    for (uint32_t granule = 0; granule < shadow.size(); ++granule) {
        shadow.find_unfinished({.access = {}, .clock = &outlived}, granule, conflicts);
    }
    for (const Conflict& conflict : conflicts) {
        const Origin user = origin_of(conflict.earlier);
        // A block's own cp.async dies with it.
        const bool is_own = &cluster.block_of(user.thread) == this;
        if (is_own && conflict.earlier.agent != Agent::async_proxy) continue;
        const Fault fault = classify(conflict, false);
        if (cluster.has_reported(fault, user, last)) continue;
        cluster.report(fault, user,
                       format("it uses shared address 0x%x, whose block exits, below, without "
                              "having waited for that",
                              address_of(conflict.granule * 16)),
                       last);
    }
    conflicts.clear();
}

}  // namespace tilewright::sim
