#include "isa/copies.hpp"

#include <cstring>

#include "numeric/float_format.hpp"

namespace tilewright::sim {
namespace {

void land(const Delivery& delivery, Access write, Block& target, Mbarrier& barrier) {
    write.slot = barrier.slot;
    write.time = barrier.time;
    const auto base = reinterpret_cast<uint64_t>(delivery.snapshot.data());
    int64_t bytes = 0;
    for (const TensorMap::Piece& piece : delivery.pieces) {
        uint8_t* data = &target.shared[piece.shared];
        const auto* source = reinterpret_cast<const uint8_t*>(base + piece.global);
        if (delivery.reduction) {
            delivery.reduction->apply(data, source, piece.inside, false);
        } else if (piece.inside) {
            std::memcpy(data, source, piece.inside);
        }
        for (int i = 0; delivery.rounds_to_tf32 && i < piece.inside; i += 4) {
            float value = 0;
            std::memcpy(&value, data + i, 4);
            const uint32_t bits = tf32_format.encode(value) << (32 - tf32_format.bits());
            std::memcpy(data + i, &bits, 4);
        }
        for (int i = piece.inside; i < piece.size; ++i) data[i] = delivery.fill >> 8 * (i % 2);
        target.land(write, piece.shared, piece.size);
        bytes += piece.size;
    }
    if (delivery.source) {
        Access read = write;
        read.writes = read.atomic = false;
        delivery.source.block->land(read, delivery.source.offset, delivery.snapshot.size());
    }
    barrier.update({write.instruction, write.issuer}, -bytes, 0);
}

}  // namespace

void deliver(Warp& warp, int lane, Delivery delivery, Block& target, const Place& signal,
             int cta_group) {
    if (signal.block->rank / cta_group != target.rank / cta_group) {
        return warp.report(Fault::invalid_operation, lane,
                           format("its data goes to rank %d, but its mbarrier is in rank %d",
                                  target.rank, signal.block->rank));
    }
    Mbarrier* barrier = find_mbarrier(warp, lane, signal);
    if (!barrier) return;
    Accessor who = warp.accessor(lane_bit(lane), false);
    who.access.time = Access::in_flight;
    who.access.lanes = 1;
    who.access.agent = delivery.agent;
    if (delivery.source) {
        delivery.source.block->touch(who, delivery.source.offset, delivery.snapshot.size());
    }
    if (delivery.snapshot.empty()) {
        Accessor reader = who;
        reader.access.slot = barrier->slot;
        reader.access.time = barrier->time;
        for (const TensorMap::Piece& piece : delivery.pieces)
            warp.cluster.touch_global(reader, reinterpret_cast<void*>(piece.global), piece.inside);
    }
    pass_on_wait(warp, lane, *barrier);
    who.access.writes = true;
    who.access.atomic = delivery.reduction.has_value();
    for (const TensorMap::Piece& piece : delivery.pieces)
        target.touch(who, piece.shared, piece.size);
    warp.cluster.later([delivery = std::move(delivery), write = who.access, &target, barrier] {
        land(delivery, write, target, *barrier);
    });
}

void pass_on_wait(Warp& warp, int lane, Mbarrier& barrier) {
    const int slot = warp.cluster.wait_slot;
    if (warp.clocks.view(lane).clock.seen(slot)) barrier.gathered.advance(slot, 1);
}

std::vector<Block*> select_blocks(Warp& warp, int lane, uint16_t mask) {
    std::vector<Block*> blocks;
    for (int rank : Lanes{mask}) {
        if (Block* block = reach_block(warp, lane, rank)) blocks.push_back(block);
    }
    return blocks;
}

bool decode_copy(Decoder& decoder) {
    if (decoder.opcode() == "clusterlaunchcontrol") {
        decode_cluster_launch_control(decoder);
        return true;
    }
    if (decoder.opcode() != "cp") return false;
    decoder.require({"async"});
    if (decoder.take("bulk")) {
        decode_bulk_copy(decoder, decoder.take("reduce"));
    } else {
        decode_small_copy(decoder);
    }
    return true;
}

}  // namespace tilewright::sim
