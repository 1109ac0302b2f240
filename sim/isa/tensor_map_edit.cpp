// tensormap.replace and tensormap.cp_fenceproxy, with which a kernel makes its own tensor maps.
#include "isa/tensor_map_edit.hpp"

#include <cstddef>
#include <cstring>

#include "machine/tensor_map.hpp"

namespace tilewright::sim {
namespace {

enum Field {
    box,
    extent,
    element_stride,
    stride,
    address,
    rank,
    type,
    swizzle_mode,
    fill,
    interleave
};

constexpr size_t needs_offset = offsetof(TensorMap, needs);

void replace(TensorMap& map, Field field, int index, uint64_t value) {
    const uint32_t word = value;
    const uint8_t byte = std::min(word, 255U);
    // This instruction numbers three of the types otherwise than the host does.
    constexpr TensorMap::Type renumbered[] = {TensorMap::f32_ftz, TensorMap::f64, TensorMap::bf16};
    switch (field) {
        case box:
            map.box[index] = word;
            break;
        case extent:
            map.last_indices[index] = word - 1;
            break;
        case element_stride:
            map.element_strides[index] = byte;
            break;
        case stride:
            map.strides[index] = value;
            break;
        case address:
            map.address = value;
            break;
        case rank:
            map.rank = byte + 1;
            break;
        case type:
            map.type = byte >= 8 && byte <= 10 ? renumbered[byte - 8] : TensorMap::Type(byte);
            break;
        case swizzle_mode:
            map.swizzle_mode = TensorMap::Swizzle(byte);
            break;
        case fill:
            map.fills_with_nan = byte;
            break;
        case interleave:
            break;
    }
    map.mark = TensorMap::signature;
}

void decode_replace(Decoder& decoder) {
    const Field field = Field(decoder.require(
        {"box_dim", "global_dim", "element_stride", "global_stride", "global_address", "rank",
         "elemtype", "swizzle_mode", "fill_mode", "interleave_layout"}));
    decoder.ignore({"tile", "b1024", "b32", "b64"});
    const Address target = decoder.address(decoder.take_space());
    const uint64_t index = field <= stride ? decoder.immediate() : 0;
    if (index >= TensorMap::max_rank) decoder.malformed("there is no such dimension");
    if (field == swizzle_mode && decoder.peek().value > TensorMap::w128)
        decoder.refuse("this swizzle");
    if (field == interleave && decoder.peek().value != 0) decoder.refuse("an interleaved layout");
    const Reg value = decoder.source();
    // The last dimension has no stride, though libraries set one.
    if (field == stride && index == TensorMap::max_rank - 1) return;
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Place place = locate(warp, lane, target, 128, 64);
            if (!place) continue;
            const Accessor who = warp.accessor(lane_bit(lane), true);
            touch(warp, who, place, 128);
            TensorMap map;
            std::memcpy(&map, place.data, sizeof map);
            replace(map, field, index, warp.in(value)[lane]);
            map.needs = place.is_global() ? TensorMap::release_and_acquire : TensorMap::acquire;
            std::memcpy(place.data, &map, sizeof map);
            if (place.is_global()) warp.block.unreleased_maps[place.data] = who.access;
        }
    });
}

void decode_publish(Decoder& decoder) {
    decoder.ignore({"tensormap::generic", "release", "cta", "cluster", "gpu", "sys"});
    const Address target = decoder.address(decoder.take_space());
    const Address source = decoder.address(decoder.take_space());
    if (decoder.immediate() != 128) decoder.malformed("the size must be 128");
    decoder.emit_for_full_warp([=](Warp& warp, Mask lanes) {
        const Place to = locate(warp, 0, target, 128, 128),
                    from = locate_shared(warp, 0, source, 128, 128);
        if (!to || !from) return;
        touch(warp, warp.accessor(1, false), from, 128);
        touch(warp, warp.accessor(1, true), to, 128);
        std::memmove(to.data, from.data, 128);
        to.data[needs_offset] = TensorMap::acquire;
        warp.clocks.converge(lanes, lanes);
    });
}

void release_maps(Warp& warp, int lane) {
    const Accessor who = warp.accessor(lane_bit(lane), false);
    std::erase_if(warp.block.unreleased_maps, [&](const auto& edit) {
        if (who.unordered(edit.second)) return false;
        uint8_t& needs = edit.first[needs_offset];
        if (needs == TensorMap::release_and_acquire) needs = TensorMap::acquire;
        return true;
    });
}

void acquire_map(Warp& warp, int lane, const Place& place) {
    AcquiredMap& known = warp.block.acquired_maps[place.data];
    const std::vector<uint8_t> bytes(place.data, place.data + 128);
    if (known.bytes != bytes) known = {bytes, {}};
    known.fences.emplace(warp.slot(lane), warp.accessor(lane_bit(lane), false).access);
}

bool has_acquired(Warp& warp, int lane, const Place& place) {
    const AcquiredMap& known = warp.block.acquired_maps[place.data];
    const Accessor who = warp.accessor(lane_bit(lane), false);
    return std::equal(known.bytes.begin(), known.bytes.end(), place.data) &&
           std::any_of(known.fences.begin(), known.fences.end(),
                       [&](const auto& fence) { return !who.unordered(fence.second); });
}

}  // namespace

void decode_tensor_map_fence(Decoder& decoder) {
    if (!decoder.has_next()) {
        decoder.emit([](Warp& warp, Mask lanes) {
            for (int lane : Lanes{lanes}) release_maps(warp, lane);
        });
        return;
    }
    const Address map = decoder.address(Space::generic);
    if (decoder.immediate() != 128) decoder.malformed("the size must be 128");
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            if (const Place place = locate(warp, lane, map, 128, 64))
                acquire_map(warp, lane, place);
        }
    });
}

void check_tensor_map_fences(Warp& warp, int lane, const Place& place) {
    const uint8_t needs = place.data[needs_offset];
    if (needs == TensorMap::release_and_acquire) {
        warp.report(Fault::proxy_fence, lane,
                    "a kernel edited its tensor map, and that block ran no "
                    "fence.proxy.tensormap::generic.release after the last edit");
    } else if (needs == TensorMap::acquire && !has_acquired(warp, lane, place)) {
        warp.report(Fault::proxy_fence, lane,
                    "a kernel edited its tensor map, and no fence.proxy.tensormap::generic.acquire "
                    "by this block lies between the map's release and this copy");
    }
}

bool decode_tensor_map(Decoder& decoder) {
    if (decoder.opcode() != "tensormap") return false;
    if (decoder.require({"cp_fenceproxy", "replace"})) {
        decode_replace(decoder);
    } else {
        decode_publish(decoder);
    }
    return true;
}

}  // namespace tilewright::sim
