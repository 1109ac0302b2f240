// What a tensor map says, and the rules that it must keep. It needs no CUDA header, so that the
// host, kernels and the Python package all make their maps from it.
#pragma once

#include "tilewright/pipeline/shared_tile.hpp"

namespace tilewright::detail {

/// Numbered as CUtensorMapDataType is. A load rounds to tf32, or pads every 16 narrow codes to 16
/// bytes. Of the other types, only a store that adds reads more than the width.
enum class MapType {
    u8,
    u16,
    u32,
    s32,
    u64,
    f16 = 6,
    f32,
    bf16 = 9,
    tf32 = 11,
    padded_4 = 14,
    padded_6
};

TILEWRIGHT_CONSTEXPR MapType unsigned_map(int bits) {
    return bits <= 8    ? MapType::u8
           : bits == 16 ? MapType::u16
           : bits == 32 ? MapType::u32
                        : MapType::u64;
}

/// The elements of a tensor, and the lines of them that one copy moves.
struct MapBox {
    MapType type;
    int bits, lines, line;
    SwizzleMode swizzle;
};

template <class Tile, class T = typename Tile::Value>
inline constexpr MapBox box_of = {same_type<T, float>      ? MapType::f32
                                  : same_type<T, BFloat16> ? MapType::bf16
                                  : same_type<T, Float16>  ? MapType::f16
                                  : same_type<T, int32_t>  ? MapType::s32
                                                           : unsigned_map(Element<T>::bits),
                                  Element<T>::bits, Tile::box_lines, Tile::box_line,
                                  Tile::layout.mode};

/// The contiguous dimension comes first, and has no stride. Strides count bytes.
struct MapFields {
    const void* data;
    MapType type;
    int bits, rank;
    SwizzleMode swizzle;
    uint64_t extents[5] = {}, strides[4] = {};
    uint32_t box[5] = {};
};

/// A tensor as its user gives it: the contiguous dimension is the last, and strides count elements.
struct StridedTensor {
    const void* data;
    int rank;
    const int64_t *extents, *strides;

    /// The rules of every copy of 16 bytes at a time. The stride of an extent of 1 means nothing.
    TILEWRIGHT_FOLDED void check_alignment(int bits) const {
        TILEWRIGHT_LOOP_CHECK(strides[rank - 1] == 1 || extents[rank - 1] == 1,
                              "the last stride must be 1: make the rows contiguous");
        TILEWRIGHT_LOOP_CHECK(uint64_t(data) % 16 == 0,
                              "the address must be a multiple of 16 bytes: copy the tensor");
        for (int i = 0; i < rank - 1; ++i) {
            TILEWRIGHT_LOOP_CHECK(extents[i] == 1 || uint64_t(strides[i]) * bits % 128 == 0,
                                  "the outer strides must be multiples of 16 bytes: pad the rows");
        }
    }

    TILEWRIGHT_FOLDED MapFields map_fields(MapBox box, bool is_target) const {
        const int bits = box.bits, per_unit = bits < 8 ? 2 : 1;  // TMA sees FP4 as bytes
        MapFields fields{data, box.type, bits * per_unit, rank, box.swizzle};
        for (int i = 0; i < rank; ++i) {
            const int64_t extent = extents[rank - 1 - i];
            TILEWRIGHT_LOOP_CHECK(extent > 0 && extent >> 31 == 0,
                                  "a tensor map's extents must be from 1 to 2^31 - 1");
            fields.extents[i] = i == 0 ? extent / per_unit : extent;
            fields.box[i] = i == 0 ? box.line / per_unit : i == 1 ? box.lines : 1;
            if (i == 0) continue;
            const int64_t stride = extent == 1 ? 128 / bits : strides[rank - 1 - i];
            TILEWRIGHT_LOOP_CHECK(stride >= 0 && stride < (int64_t(8) << 40) / bits,
                                  "a tensor map's strides must be from 0 to below 2^40 bytes");
            fields.strides[i - 1] = stride * bits / 8;
        }
        check_alignment(bits);
        TILEWRIGHT_LOOP_CHECK(extents[rank - 1] % per_unit == 0,
                              "4-bit rows must have an even length");
        TILEWRIGHT_LOOP_CHECK(
            !is_target || extents[rank - 1] * bits % 128 == 0,
            "TMA stores 16 bytes at a time, and would write past the end of these "
            "rows: make them a multiple of 16 bytes long, or store without TMA");
        return fields;
    }
};

template <class Tile, bool is_target, int rank>
TILEWRIGHT_FOLDED MapFields tile_map_fields(const void* data, const int64_t (&extents)[rank],
                                            const int64_t (&strides)[rank]) {
    static_assert(rank >= 2 && rank <= 5, "a tensor map has 2 to 5 dimensions");
    constexpr MapBox box = box_of<Tile>;
    return StridedTensor{data, rank, extents, strides}.map_fields(box, is_target);
}

#if !defined(__CUDACC_RTC__)
/// cuTensorMapEncodeTiled, with integers for its enums.
using EncodeTiled = int(TensorMap*, MapType, int rank, const void* data, const uint64_t* extents,
                        const uint64_t* strides, const uint32_t* box, const uint32_t* steps,
                        int interleave, int swizzle, int promotion, int fill);

inline TensorMap encode_map(EncodeTiled* driver, const MapFields& f) {
    constexpr uint32_t steps[] = {1, 1, 1, 1, 1};
    constexpr int l2_promotion_128 = 2;
    TensorMap map;
    const int status = driver(&map, f.type, f.rank, f.data, f.extents, f.strides, f.box, steps, 0,
                              byte_swizzle(f.swizzle).bits, l2_promotion_128, 0);
    TILEWRIGHT_CHECK(status == 0,
                     "the driver refused the tensor map: it needs a current context, extents below "
                     "2^32 and a row stride below 2^40 bytes");
    // Up to the last element's first byte, in a type that cannot wrap.
    const uint64_t in_row = (f.extents[0] - 1) * f.bits / 8;
    double spanned_bytes = 1 + double(in_row);
    for (int i = 1; i < f.rank; ++i)
        spanned_bytes += double(f.extents[i] - 1) * double(f.strides[i - 1]);
    // Bit 85 tells a Blackwell GPU that the tensor spans 128 KiB or more. Some drivers set it for a
    // smaller tensor with gaps, whose copies then fault now and then. Hopper ignores the bit.
    if (spanned_bytes < 128 * 1024) map.opaque[85 / 8] &= ~(1 << 85 % 8);
    // Or `map` would lie in the caller's place for the result, which g++ may not have aligned.
    TensorMap copy = map;
    return copy;
}
#endif

}  // namespace tilewright::detail
