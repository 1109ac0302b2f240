// Edits of a tensor map in global memory, and the fences between them and TMA.
#pragma once

#include "tilewright/atom/tma.cuh"

namespace tilewright::detail {

template <Feature feature = Feature::tensormap_replace>
struct MapEditor {
    TensorMap& map;

// clang-format off
#define TILEWRIGHT_REPLACE(field, operands, ...)                                                   \
    asm volatile("tensormap.replace.tile." field " [%0], " operands ";"                            \
                 ::"l"(__cvta_generic_to_global(&map)), __VA_ARGS__ : "memory")

    /// The type and the swizzle have this instruction's numbers.
    template <int rank, int type, int swizzle>
    TILEWRIGHT_DEVICE void start(const void* data) const {
        require<feature>();
        map = {};
        TILEWRIGHT_REPLACE("global_address.global.b1024.b64", "%1", "l"(data));
        TILEWRIGHT_REPLACE("rank.global.b1024.b32", "%1", "r"(rank - 1));
        TILEWRIGHT_REPLACE("elemtype.global.b1024.b32", "%1", "n"(type));
        TILEWRIGHT_REPLACE("swizzle_mode.global.b1024.b32", "%1", "n"(swizzle));
        TILEWRIGHT_REPLACE("interleave_layout.global.b1024.b32", "%1", "n"(0));
        TILEWRIGHT_REPLACE("fill_mode.global.b1024.b32", "%1", "n"(0));
    }

    /// Dimension 0 is the contiguous one, and has no stride. Strides count bytes.
    template <int index>
    TILEWRIGHT_DEVICE void set_dimension(uint32_t extent, uint32_t box, uint64_t stride) const {
        TILEWRIGHT_REPLACE("global_dim.global.b1024.b32", "%1, %2", "n"(index), "r"(extent));
        TILEWRIGHT_REPLACE("box_dim.global.b1024.b32", "%1, %2", "n"(index), "r"(box));
        TILEWRIGHT_REPLACE("element_stride.global.b1024.b32", "%1, %2", "n"(index), "r"(1));
        if constexpr (index > 0)
            TILEWRIGHT_REPLACE("global_stride.global.b1024.b64", "%1, %2", "n"(index - 1), "l"(stride));
    }
#undef TILEWRIGHT_REPLACE
    // clang-format on

    TILEWRIGHT_DEVICE void release() const {
        asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
    }
};

template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void acquire_edits(const TensorMap& map) {
    require<feature>();
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
}

}  // namespace tilewright::detail
