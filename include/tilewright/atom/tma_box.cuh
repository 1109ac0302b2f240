// One box of a tensor copy, through a map of any rank. Coordinates start with the contiguous one.
#pragma once

#include "tilewright/atom/operand_lists.cuh"
#include "tilewright/atom/tma.cuh"

namespace tilewright::detail {

enum class BoxCopy { load, store, add };

template <BoxCopy copy, int rank>
struct BoxOpcode {
    static constexpr Text text = Text().append(
        copy == BoxCopy::add ? "cp.reduce.async" : "cp.async", ".bulk.tensor.", rank, "d.",
        copy == BoxCopy::load  ? "shared::cta.global.mbarrier::complete_tx::bytes"
        : copy == BoxCopy::add ? "global.shared::cta.add.bulk_group"
                               : "global.shared::cta.bulk_group");
};

// clang-format off
#define TILEWRIGHT_BOX(text)                                                                       \
    asm volatile("%0 " text ";" ::"C"(Spelled<BoxOpcode<copy, rank>>::chars), "l"(&map),           \
                 "r"(address), "r"(full.address), "r"(at[0]), "r"(at[1]), "r"(at[2 % rank]),       \
                 "r"(at[3 % rank]), "r"(at[4 % rank]) : "memory")
#define TILEWRIGHT_BOX_OF_RANK(n, coordinates)                                                     \
    if constexpr (rank == n && copy == BoxCopy::load) TILEWRIGHT_BOX("[%2], [%1, " coordinates "], [%3]"); \
    if constexpr (rank == n && copy != BoxCopy::load) TILEWRIGHT_BOX("[%1, " coordinates "], [%2]")
// clang-format on

template <BoxCopy copy, int rank>
TILEWRIGHT_DEVICE void copy_box(uint32_t address, const TensorMap& map, const int (&at)[rank],
                                Mbarrier full) {
    require<rank ? Feature::tma : Feature{}>();  // dependent, so checked on use
    TILEWRIGHT_BOX_OF_RANK(2, "{%4, %5}");
    TILEWRIGHT_BOX_OF_RANK(3, "{%4, %5, %6}");
    TILEWRIGHT_BOX_OF_RANK(4, "{%4, %5, %6, %7}");
    TILEWRIGHT_BOX_OF_RANK(5, "{%4, %5, %6, %7, %8}");
}

#undef TILEWRIGHT_BOX_OF_RANK
#undef TILEWRIGHT_BOX

}  // namespace tilewright::detail
