// cp.async.bulk and cp.reduce.async.bulk, linear or through a tensor map.
#include <cstring>

#include "isa/copies.hpp"
#include "isa/tensor_map_edit.hpp"

namespace tilewright::sim {
namespace {

// A thread's older stores reach global memory by themselves, which bounds the memory they hold.
constexpr size_t max_unwritten_stores = 16;

struct BulkCopy {
    int rank = 0;  // 0 for a linear copy
    bool stores = false;
    int cta_group = 1;
    std::optional<Reduction> reduction;
    Address near;  // in shared memory: the target of a load, or the source of a store
    Address far;   // the other end, or the tensor map
    std::vector<Reg> corner;
    Reg size;
    Address signal;
    std::optional<Reg> multicast;
};

struct Plan {
    Block* block = nullptr;  // of `near`; null after a fault
    Delivery delivery = {};
};

Plan plan_linear(const BulkCopy& copy, Warp& warp, int lane) {
    const uint32_t size = warp.in(copy.size)[lane];
    if (size % 16 != 0) {
        warp.report(Fault::misaligned, lane,
                    format("its size must be a multiple of 16, not %u", size));
        return {};
    }
    const Place near = locate_shared(warp, lane, copy.near, size, 16);
    const Place far = locate(warp, lane, copy.far, size, 16);
    if (!near) return {};
    Plan plan{near.block, {.reduction = copy.reduction}};
    uint64_t global = reinterpret_cast<uint64_t>(far.data);
    if (far.block) {
        plan.delivery.source = far;
        plan.delivery.snapshot.assign(far.data, far.data + size);
        global = 0;
    }
    for (uint32_t i = 0; i < size; i += 16) {
        plan.delivery.pieces.push_back({global + i, near.offset + i, 16, uint8_t(far ? 16 : 0)});
    }
    return plan;
}

std::optional<TensorMap> read_map(const BulkCopy& copy, Warp& warp, int lane) {
    const Place place = locate(warp, lane, copy.far, 128, 64);
    if (!place) return {};
    if (place.is_global()) touch(warp, warp.accessor(lane_bit(lane), false), place, 128);
    TensorMap map;
    std::memcpy(&map, place.data, sizeof map);
    const char* problem = nullptr;
    if (place.block || place.space == Space::local) {
        problem = "a tensor map must be in global memory or in a __grid_constant__ parameter";
    } else if (map.mark != TensorMap::signature) {
        problem = "its tensor map was not made by cuTensorMapEncodeTiled or tensormap.replace";
    } else if (map.rank != copy.rank) {
        problem = "its tensor map has another rank";
    } else if (copy.stores && map.type == TensorMap::u4_padded) {
        problem = "16U4_ALIGN16B cannot be stored";
    } else {
        problem = map.broken_rule();
    }
    if (problem) {
        warp.report(Fault::invalid_operation, lane, problem);
        return {};
    }
    if (place.is_global()) check_tensor_map_fences(warp, lane, place);
    if (map.type == TensorMap::f32_ftz || map.type == TensorMap::tf32_ftz)
        warp.refuse("a tensor map that flushes subnormals");
    if (copy.stores && map.type == TensorMap::tf32) warp.refuse("a store through a map of tf32");
    if (map.swizzle_mode == TensorMap::w128_atom32_flip) warp.refuse("the FLIP_8B swizzle");
    if (map.element_strides[0] != 1) warp.refuse("an elementStrides[0] other than 1");
    if (copy.stores && map.type == TensorMap::u6_padded) warp.refuse("a store of 6-bit elements");
    return map;
}

Plan plan_tensor(const BulkCopy& copy, Warp& warp, int lane) {
    const std::optional<TensorMap> map = read_map(copy, warp, lane);
    const Place near = locate_shared(warp, lane, copy.near, 16, 128);
    if (!map || !near) return {};
    int32_t corner[TensorMap::max_rank] = {};
    for (int i = 0; i < copy.rank; ++i) {
        corner[i] = warp.in(copy.corner[i])[lane];
        if (corner[i] >= 0 || !copy.stores) continue;
        warp.report(Fault::out_of_bounds, lane, "the coordinates of a store must not be negative");
        return {};
    }
    const int step = map->type >= TensorMap::u4_padded ? 128 : 128 / map->element_bits();
    if (corner[0] % step != 0) {
        warp.report(
            Fault::misaligned, lane,
            format("its first coordinate must be a multiple of %d, not %d", step, corner[0]));
        return {};
    }

    Plan plan{near.block,
              {.reduction = copy.reduction, .pieces = map->pieces(corner, near.offset)}};
    if (map->fills_with_nan) plan.delivery.fill = 0x7FF7;
    plan.delivery.rounds_to_tf32 = map->type == TensorMap::tf32;
    if (plan.delivery.reduction) {
        constexpr const char* names[] = {"u8",  "u16", "u32", "s32", "u64",
                                         "s64", "f16", "f32", "f64", "bf16"};
        if (map->type > TensorMap::bf16) warp.refuse("sub-byte elements");
        plan.delivery.reduction->type = *Type::named(names[map->type]);
    }
    uint32_t end = 0;
    for (TensorMap::Piece& piece : plan.delivery.pieces) {
        end = std::max(end, piece.shared + 16);
        // Measured on an H100: a store that reaches the end of a row goes on to a multiple of 16.
        if (copy.stores && piece.inside) piece.inside = piece.size;
        if (piece.inside && !locate(warp, lane, Space::global, piece.global, piece.inside, 1)) {
            piece.inside = 0;
        }
    }
    return locate_shared(warp, lane, copy.near, end - near.offset, 128) ? plan : Plan{};
}

void start_load(const BulkCopy& copy, Warp& warp, int lane, Plan plan) {
    const Place signal = locate_shared(warp, lane, copy.signal, 8, 8);
    if (!signal) return;
    if (!copy.multicast) {
        return deliver(warp, lane, std::move(plan.delivery), *plan.block, signal, copy.cta_group);
    }
    for (Block* target : select_blocks(warp, lane, warp.in(*copy.multicast)[lane])) {
        const int rank =
            target->rank / copy.cta_group * copy.cta_group + signal.block->rank % copy.cta_group;
        if (Block* owner = reach_block(warp, lane, rank)) {
            deliver(warp, lane, plan.delivery, *target, signal.in(*owner), copy.cta_group);
        }
    }
}

void start_store(Warp& warp, int lane, Plan plan) {
    Queue& queue = warp.queues(lane).bulk_stores;
    const Accessor reader = warp.accessor(lane_bit(lane), false, Agent::async_proxy, queue);
    Accessor writer = reader;
    writer.access.slot = queue.slot + 1;
    writer.access.writes = true;
    writer.access.atomic = plan.delivery.reduction.has_value();
    for (const TensorMap::Piece& piece : plan.delivery.pieces) {
        const uint8_t* data = &plan.block->shared[piece.shared];
        plan.block->touch(reader, piece.shared, piece.inside);
        const auto* target = reinterpret_cast<const uint8_t*>(piece.global);
        writer.same_value = !writer.access.atomic && std::equal(data, data + piece.inside, target);
        warp.cluster.touch_global(writer, target, piece.inside);
        plan.delivery.snapshot.insert(plan.delivery.snapshot.end(), data, data + piece.inside);
    }
    queue.defer([&warp, delivery = std::move(plan.delivery)] {
        const uint8_t* source = delivery.snapshot.data();
        for (const TensorMap::Piece& piece : delivery.pieces) {
            auto* target = reinterpret_cast<uint8_t*>(piece.global);
            if (delivery.reduction) {
                delivery.reduction->apply(target, source, piece.inside, true);
            } else if (piece.inside) {
                std::memcpy(target, source, piece.inside);
            }
            source += piece.inside;
        }
        warp.cluster.progress();
    });
    if (queue.deferred.size() > max_unwritten_stores) {
        queue.finish_first(queue.deferred_so_far - max_unwritten_stores);
    }
}

void decode_far_end(Decoder& decoder, BulkCopy& copy, Space space) {
    const Operand& operand = decoder.next();
    copy.far = decoder.address(copy.rank ? Space::generic : space, operand);
    if (copy.rank == 0) return;
    const Operand& corner = operand.items.back();
    if (operand.items.size() != 2 || int(corner.items.size()) != copy.rank) {
        decoder.malformed(format("expected a tensor map and %d coordinates", copy.rank));
    }
    for (const Operand& item : corner.items) copy.corner.push_back(decoder.source(item));
}

void decode_issue(Decoder& decoder, bool reduces) {
    BulkCopy copy;
    if (decoder.take("tensor")) copy.rank = 1 + decoder.require({"1d", "2d", "3d", "4d", "5d"});
    const Space to = decoder.take_space(), from = decoder.take_space();
    copy.stores = to == Space::global;
    decoder.require({copy.stores ? "bulk_group" : "mbarrier::complete_tx::bytes"});
    copy.cta_group = decoder.take_any({"cta_group::1", "cta_group::2"}) == 1 ? 2 : 1;
    decoder.take("tile");
    if (reduces)
        copy.reduction = {Reduction::take_operation(decoder),
                          copy.rank ? b32 : decoder.take_type()};
    if (reduces && copy.reduction->type.bits < 16) decoder.refuse();
    const bool multicasts = decoder.take("multicast::cluster"),
               has_policy = decoder.take_cache_hints();
    if (decoder.has_modifiers_left()) decoder.refuse();

    if (copy.stores) decode_far_end(decoder, copy, to);
    copy.near = decoder.address(copy.stores ? from : to);
    if (!copy.stores) decode_far_end(decoder, copy, from);
    if (copy.rank == 0) copy.size = decoder.source();
    if (!copy.stores) copy.signal = decoder.address(Space::shared_cluster);
    if (multicasts) copy.multicast = decoder.source();
    if (has_policy) decoder.source();
    decoder.emit([copy](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            Plan plan = copy.rank ? plan_tensor(copy, warp, lane) : plan_linear(copy, warp, lane);
            if (plan.block && copy.stores)
                start_store(warp, lane, std::move(plan));
            else if (plan.block)
                start_load(copy, warp, lane, std::move(plan));
        }
    });
}

void decode_wait(Decoder& decoder) {
    const bool only_read = decoder.take("read");
    const uint64_t pending = decoder.immediate();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            Queue& queue = warp.queues(lane).bulk_stores;
            if (queue.slot < 0) continue;
            warp.clocks.learn(lane_bit(lane), queue.slot, queue.all_but(pending));
            if (only_read) continue;
            warp.clocks.learn(lane_bit(lane), queue.slot + 1, queue.all_but(pending));
            queue.finish(queue.all_but(pending));
        }
    });
}

}  // namespace

void decode_bulk_copy(Decoder& decoder, bool reduces) {
    if (decoder.take("commit_group")) {
        decoder.emit([](Warp& warp, Mask lanes) {
            for (int lane : Lanes{lanes}) ++warp.queues(lane).bulk_stores.committed;
        });
    } else if (decoder.take("wait_group")) {
        decode_wait(decoder);
    } else if (decoder.take("prefetch")) {
        // It only warms a cache.
        decoder.ignore(
            {"tensor", "1d", "2d", "3d", "4d", "5d", "L2", "global", "tile", "L2::cache_hint"});
        while (decoder.has_next()) decoder.next();
    } else {
        decode_issue(decoder, reduces);
    }
}

}  // namespace tilewright::sim
