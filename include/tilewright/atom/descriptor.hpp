// The 64-bit descriptors by which wgmma and tcgen05 find an operand in shared memory.
#pragma once

#include "tilewright/atom/mma.hpp"

namespace tilewright {
namespace detail {

/// The distance in bytes between canonical blocks along each mode: 0 if the mode has one block,
/// and -1 if the mode is not made of evenly spaced blocks.
TILEWRIGHT_CONSTEXPR int64_t block_pitch(const SharedLayout& tile, int axis) {
    if (rank(tile.layout) < 2) return -1;
    const Layout block = shared_atom(tile.mode, tile.major, tile.element_bits).layout.mode(axis);
    const Layout mode = tile.layout.mode(axis);
    const int64_t blocks = size(mode) / size(block);
    if (size(mode) % size(block) != 0) return -1;
    const int64_t pitch = blocks > 1 ? mode(size(block)) : 0;
    const bool even = coalesce(mode) == coalesce(make_layout(block, Layout(blocks, pitch)));
    const int64_t bytes = pitch * tile.element_bits / 8;
    return even && bytes % tile.alignment() == 0 ? bytes : -1;
}

TILEWRIGHT_CONSTEXPR bool is_canonical(const SharedLayout& tile) {
    return block_pitch(tile, 0) >= 0 && block_pitch(tile, 1) >= 0 && tile.bytes() <= 1 << 18;
}

/// Every field but the address.
TILEWRIGHT_CONSTEXPR uint64_t descriptor_fields(const SharedLayout& tile, bool tcgen05) {
    const bool swizzled = tile.mode != SwizzleMode::none;
    const uint64_t along_mn = block_pitch(tile, 0), along_k = block_pitch(tile, 1);
    const bool swapped = swizzled && tile.major == Major::mn;
    const uint64_t leading = swapped ? along_mn : swizzled ? 0 : along_k;
    const uint64_t stride = swapped ? along_k : along_mn;
    const uint64_t mode = swizzled ? 4 - byte_swizzle(tile.mode).bits : 0;
    return leading / 16 << 16 | stride / 16 << 32 | uint64_t(tcgen05) << 46 | mode << 62;
}

}  // namespace detail

/// The descriptor of the first element of `tile`, whose base in shared memory is `address`.
template <SharedLayout tile, MmaInstruction reader = MmaInstruction::wgmma>
TILEWRIGHT_FOLDED uint64_t matrix_descriptor(uint32_t address) {
    static_assert(detail::is_canonical(tile),
                  "build this tile with shared_tile(): a descriptor can only describe evenly "
                  "spaced canonical blocks within 256 KiB");
    constexpr uint64_t fields = detail::descriptor_fields(tile, reader == MmaInstruction::tcgen05);
    return fields | (address & 0x3FFFF) >> 4;
}

/// The descriptor moved on to the element (row, k) or (row, k, stage), at the cost of a 32-bit add.
/// That element must start an instruction's operand: a multiple of 8 rows and of 32 bytes of K.
template <SharedLayout tile, class... Index>
TILEWRIGHT_FOLDED uint64_t advance_descriptor(uint64_t descriptor, Index... index) {
    const uint32_t low = uint32_t(descriptor) + detail::unswizzled_byte_at<tile>(index...) / 16;
    return descriptor >> 32 << 32 | low;
}

}  // namespace tilewright
