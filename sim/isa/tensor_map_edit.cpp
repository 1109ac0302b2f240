// tensormap.replace and tensormap.cp_fenceproxy, with which a kernel makes its own tensor maps.
#include <cstring>

#include "isa/decoder.hpp"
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
            touch(warp, warp.accessor(lane_bit(lane), true), place, 128);
            TensorMap map;
            std::memcpy(&map, place.data, sizeof map);
            replace(map, field, index, warp.in(value)[lane]);
            std::memcpy(place.data, &map, sizeof map);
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
        warp.clocks.converge(lanes, lanes);
    });
}

}  // namespace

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
