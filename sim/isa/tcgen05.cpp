// Allocation of tensor memory, and the completion of tcgen05 instructions.
#include "isa/tcgen05.hpp"

#include <algorithm>
#include <cstring>

#include "isa/copies.hpp"

namespace tilewright::sim {
namespace {

/// Either block of a pair may wait for the other, so here both do.
void emit_pair_meeting(Decoder& decoder) {
    decoder.emit_for_full_warp([](Warp& warp, Mask) {
        ++warp.block.tensor.pair_operations;
        warp.cluster.progress();
    });
    decoder.emit([](Warp& warp, Mask) {
        for (const Block* block : blocks_of_group(warp, 0, 2)) {
            if (block->tensor.pair_operations >= warp.block.tensor.pair_operations) continue;
            warp.wait([] { return "the other block of its pair to allocate or free too"; });
        }
    });
}

/// The lowest free columns. Kernels rely on a block that is alone on its SM getting column 0.
std::optional<uint32_t> find_free_columns(const TensorMemory& tensor, uint32_t size) {
    uint32_t start = 0;
    for (const auto& [column, used] : tensor.allocations) {
        if (start + size <= column) break;
        start = column + used.size;
    }
    return start + size <= TensorMemory::columns ? std::optional(start) : std::nullopt;
}

void allocate(Warp& warp, const Address& result, uint32_t size) {
    TensorMemory& tensor = warp.block.tensor;
    const char* problem = !std::has_single_bit(size) || size < 32 || size > 512
                              ? "which is not 32, 64, 128, 256 or 512"
                          : tensor.relinquished     ? "after relinquish_alloc_permit"
                          : size > tensor.last_size ? "more than the block's last allocation"
                                                    : nullptr;
    if (problem)
        warp.report(Fault::tensor_memory, 0, format("it asks for %u columns, %s", size, problem));
    size = std::clamp(size, 1U, 512U);
    const std::optional<uint32_t> column = find_free_columns(tensor, size);
    if (!column)
        return warp.wait([size] { return format("%u free columns of tensor memory", size); });
    if (tensor.cells.empty()) {
        tensor.cells.assign(TensorMemory::lanes * TensorMemory::columns,
                            garbage_byte * 0x01010101U);
        tensor.shadow = Shadow(TensorMemory::columns * TensorMemory::granules_per_column);
    }
    tensor.allocations[*column] = {size, warp.origin(0)};
    tensor.last_size = size;
    if (const Place place = locate_shared(warp, 0, result, 4, 4)) {
        place.block->touch(warp.accessor(1, true), place.offset, 4);
        std::memcpy(place.data, &*column, 4);
    }
    warp.clocks.converge(all_lanes, all_lanes);
    warp.cluster.progress();
}

void deallocate(Warp& warp, uint32_t address, uint32_t size) {
    TensorMemory& tensor = warp.block.tensor;
    const auto allocation = tensor.allocations.find(address);
    if (allocation == tensor.allocations.end() || allocation->second.size != size) {
        return warp.report(
            Fault::tensor_memory, 0,
            format("no allocation of %u columns starts at address 0x%x", size, address));
    }
    const Accessor who = warp.accessor(all_lanes, true);
    constexpr int step = TensorMemory::granules_per_column;
    for (uint32_t granule = address * step; granule < (address + size) * step; ++granule) {
        tensor.shadow.find_unfinished(who, granule, warp.block.conflicts);
        tensor.shadow.forget(granule);
    }
    warp.block.report_conflicts(who, true);
    tensor.allocations.erase(allocation);
    warp.cluster.progress();
}

void wait_for_transfers(Warp& warp, Queue& queue) {
    ++queue.committed;
    warp.wait_for(queue, 0);
    if (queue.slot < 0) return;
    warp.clocks.release_relaxed(queue.slot, queue.finished);
    // The warp itself needs no fence.
    for (const int slot : {queue.slot, queue.slot + 1})
        warp.at_tensor_fence.advance(slot, queue.finished);
}

void fence_before_sync(Warp& warp, Mask lanes) {
    for (Queue* queue : {&warp.tensor_loads, &warp.tensor_stores}) {
        if (queue->slot < 0) continue;
        warp.clocks.learn(lanes, queue->slot + 1, ++queue->committed);
        warp.clocks.release_relaxed(queue->slot + 1, queue->committed);
    }
}

void fence_after_sync(Warp& warp, Mask lanes) {
    for (const int queue : warp.cluster.tensor_slots) {
        for (const int slot : {queue, queue + 1}) {
            if (const uint32_t time = warp.clocks.seen_relaxed().seen(slot))
                warp.clocks.learn(lanes, slot, time);
            for (Mask rest = lanes; rest;) {
                const WarpClocks::View& view = warp.clocks.view(first_lane(rest));
                warp.at_tensor_fence.advance(slot, view.clock.seen(slot));
                rest &= ~view.lanes;
            }
        }
    }
}

void decode_commit(Decoder& decoder) {
    take_cta_group(decoder);
    decoder.ignore({"mbarrier::arrive::one", "b64"});
    const Address address = decoder.address(decoder.take_space());
    const bool multicasts = decoder.take("multicast::cluster");
    const Reg mask = multicasts ? decoder.source() : Reg{};
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Place place = locate_shared(warp, lane, address, 8, 8);
            if (!place) continue;
            ThreadQueues& queues = warp.queues(lane);
            fence_before_sync(warp, lane_bit(lane));
            Clock done;
            warp.clocks.release(lane_bit(lane), done);
            const int slot = queued_accessor(warp, lane, false, Agent::copy).access.slot;
            done.advance(slot, ++queues.tensor_operations.committed);
            done.advance(slot + 1, queues.tensor_operations.committed);
            const uint16_t ranks = multicasts ? warp.in(mask)[lane] : 1 << place.block->rank;
            for (Block* block : select_blocks(warp, lane, ranks)) {
                Mbarrier* barrier = find_mbarrier(warp, lane, place.in(*block));
                if (!barrier) continue;
                const auto arrive = [barrier, done, origin = warp.origin(lane)] {
                    barrier->gathered.join(done);
                    barrier->update(origin, 0, 1);
                };
                queues.last_arrival = warp.cluster.later(arrive, queues.last_arrival);
            }
        }
    });
}

void decode_allocation(Decoder& decoder, bool frees) {
    const int cta_group = take_cta_group(decoder);
    decoder.take_type();
    const Address result = frees ? Address{} : decoder.address(decoder.take_space());
    const Reg start = frees ? decoder.source() : Reg{}, size = decoder.source();
    if (cta_group == 2) emit_pair_meeting(decoder);
    decoder.emit_for_full_warp([=](Warp& warp, Mask lanes) {
        if (frees) return deallocate(warp, warp.uniform(start, lanes), warp.uniform(size, lanes));
        allocate(warp, result, warp.uniform(size, lanes));
    });
}

}  // namespace

int take_cta_group(Decoder& decoder) {
    const int group = 1 + decoder.require({"cta_group::1", "cta_group::2"});
    int& used = decoder.linker.cta_group;
    if (used != 0 && used != group) decoder.malformed("a kernel must keep to one .cta_group");
    return used = group;
}

std::vector<Block*> blocks_of_group(Warp& warp, int lane, int cta_group) {
    if (cta_group == 1) return {&warp.block};
    if (warp.cluster.blocks.size() % 2 != 0) {
        warp.report(Fault::tensor_memory, lane, ".cta_group::2 needs a cluster of an even size");
        return {};
    }
    return {&warp.cluster.blocks[warp.block.rank & ~1], &warp.cluster.blocks[warp.block.rank | 1]};
}

bool check_columns(Warp& warp, int lane, Block& block, int first, int count, int step) {
    int covered = first;
    for (const auto& [start, allocation] : block.tensor.allocations) {
        if (int(start) <= covered) covered = std::max<int>(covered, start + allocation.size);
    }
    if (covered >= first + count && first % step == 0) return true;
    warp.report(Fault::tensor_memory, lane,
                first % step ? format("column %d is not a multiple of %d", first, step)
                             : format("it uses columns %d to %d, but column %d is not allocated",
                                      first, first + count - 1, covered));
    return false;
}

Accessor tensor_accessor(Warp& warp, Mask lanes, bool writes, Agent agent, Queue& queue) {
    const bool is_new = queue.slot < 0;
    Accessor who = warp.accessor(lanes, writes, agent, queue);
    if (is_new) warp.cluster.tensor_slots.push_back(queue.slot);
    if (agent == Agent::copy) who.at_tensor_fence = &warp.at_tensor_fence;
    return who;
}

Accessor queued_accessor(Warp& warp, int lane, bool writes, Agent agent) {
    Accessor who =
        tensor_accessor(warp, lane_bit(lane), writes, agent, warp.queues(lane).tensor_operations);
    who.in_order_with = who.access.slot;
    return who;
}

SharedTile read_tcgen05_descriptor(Warp& warp, int lane, Reg reg) {
    const uint64_t descriptor = warp.in(reg)[lane];
    if (field(descriptor, 49, 4) != 0) warp.refuse("a base offset or an absolute leading address");
    constexpr uint32_t widths[] = {16, 128, 128, 0, 64, 0, 32, 0};
    const int mode = descriptor >> 61;
    SharedTile tile(descriptor);
    if (field(descriptor, 46, 3) != 1 || widths[mode] == 0) {
        warp.report(Fault::invalid_operation, lane,
                    format("0x%016lx is not a tcgen05 matrix descriptor: bits 46 to 48 must be 1, "
                           "and the swizzle 0, 1, 2, 4 or 6",
                           descriptor));
    }
    if (mode == 1) warp.refuse("the swizzle with 32-byte atoms");
    tile.width = std::max(widths[mode], 16U);
    return tile;
}

bool decode_tcgen05(Decoder& decoder) {
    if (decoder.opcode() != "tcgen05") return false;
    const Target target = decoder.linker.module.target;
    decoder.require_target(target.suffix && target.capability >= 100 && target.capability < 120,
                           "sm_100a, sm_110a or their families");
    enum Form {
        alloc,
        dealloc,
        load,
        store,
        wait_load,
        wait_store,
        copy,
        mma,
        commit,
        relinquish,
        before
    };
    const int form = decoder.require({"alloc", "dealloc", "ld", "st", "wait::ld", "wait::st", "cp",
                                      "mma", "commit", "relinquish_alloc_permit",
                                      "fence::before_thread_sync", "fence::after_thread_sync"});
    switch (form) {
        case alloc:
        case dealloc:
            decode_allocation(decoder, form == dealloc);
            break;
        case load:
        case store:
            decode_tensor_transfer(decoder, form == store);
            break;
        case wait_load:
        case wait_store:
            decoder.emit_for_full_warp([form](Warp& warp, Mask) {
                wait_for_transfers(warp,
                                   form == wait_load ? warp.tensor_loads : warp.tensor_stores);
            });
            break;
        case copy:
            decode_tensor_copy(decoder);
            break;
        case mma:
            decode_tensor_mma(decoder);
            break;
        case commit:
            decode_commit(decoder);
            break;
        case relinquish:
            take_cta_group(decoder);
            decoder.emit_for_full_warp(
                [](Warp& warp, Mask) { warp.block.tensor.relinquished = true; });
            break;
        default:
            decoder.emit(form == before ? fence_before_sync : fence_after_sync);
            break;
    }
    return true;
}

}  // namespace tilewright::sim
