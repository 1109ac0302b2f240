// The simulator's own encoding of the 128 opaque bytes of a tensor map.
#pragma once

#include <vector>

#include "base/base.hpp"

namespace tilewright::sim {

struct TensorMap {
    static constexpr uint64_t signature = 0x70616d726f736e74;
    static constexpr int max_rank = 5;

    /// Numbered as CUtensorMapDataType is.
    enum Type : uint8_t {
        u8,
        u16,
        u32,
        s32,
        u64,
        s64,
        f16,
        f32,
        f64,
        bf16,
        f32_ftz,
        tf32,
        tf32_ftz,
        u4_dense,
        u4_padded,
        u6_padded,
    };
    /// Numbered as CUtensorMapSwizzle is.
    enum Swizzle : uint8_t { none, w32, w64, w128, w128_atom32, w128_atom32_flip, w128_atom64 };

    /// What must still happen before a copy can use a map in global memory.
    enum Needs : uint8_t { nothing, acquire, release_and_acquire };

    /// Up to 16 bytes of a box. The first `inside` come from `global`; the rest of `size` are
    /// outside the tensor.
    struct Piece {
        uint64_t global;
        uint32_t shared;
        uint8_t size, inside;
    };

    uint64_t address = 0;
    uint64_t patched_by_libraries = 0;  // some clear a bit here, to work around drivers
    uint64_t mark = signature;
    uint64_t strides[max_rank - 1] = {};
    uint32_t last_indices[max_rank] = {};  // an extent may be 2^32
    uint32_t box[max_rank] = {};
    uint8_t element_strides[max_rank] = {};
    uint8_t rank = 0;
    Type type = u8;
    Swizzle swizzle_mode = none;
    uint8_t fills_with_nan = 0;  // not a bool, since the bytes may be anything
    Needs needs = nothing;

    int element_bits() const;
    uint32_t swizzle_width() const { return 16 << (swizzle_mode > w128 ? w128 : swizzle_mode); }
    /// The rule that the map breaks, or null.
    const char* broken_rule() const;
    /// The box at `corner`, placed at shared offset `start`.
    std::vector<Piece> pieces(const int32_t* corner, uint32_t start) const;
};

static_assert(sizeof(TensorMap) <= 128);

}  // namespace tilewright::sim
