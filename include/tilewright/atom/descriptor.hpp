// The descriptors by which wgmma and tcgen05 find their operands, and learn their shape and types.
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

/// An operand's type as tcgen05 numbers it, which depends on the instruction's kind.
TILEWRIGHT_CONSTEXPR uint32_t tcgen05_type_code(const MmaAtom& atom, DType type) {
    switch (type) {  // clang-format off
        case DType::bf16: case DType::s8: case DType::e5m2: return 1;
        case DType::tf32: return 2;
        case DType::e2m3: return 3;
        case DType::e3m2: return 4;
        case DType::e2m1: return atom.operand_bits() == 4 ? 1 : 5;
        default: return 0;
    }  // clang-format on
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

/// tcgen05's 32-bit description of an atom, with both scale ids 0.
TILEWRIGHT_CONSTEXPR uint32_t instruction_descriptor(const MmaAtom& atom) {
    TILEWRIGHT_CHECK(atom.instruction() == MmaInstruction::tcgen05,
                     "only a tcgen05 atom has an instruction descriptor");
    const uint32_t accumulator = atom.c == DType::s32 ? 2 : atom.c == DType::f32;
    const MmaOptions& options = atom.options;
    return (atom.scale_block() ? uint32_t(atom.scale == DType::ue8m0) << 23 : accumulator << 4) |
           detail::tcgen05_type_code(atom, atom.a) << 7 |
           detail::tcgen05_type_code(atom, atom.b) << 10 | uint32_t(options.negate_a) << 13 |
           uint32_t(options.negate_b) << 14 | uint32_t(options.a_major) << 15 |
           uint32_t(options.b_major) << 16 | uint32_t(atom.n / 8) << 17 |
           uint32_t(atom.m / 16) << 24;
}

/// Where tcgen05 puts D: (row within this block's rows, column) to `lane << 16 | column`.
TILEWRIGHT_CONSTEXPR Layout accumulator_addresses(const MmaAtom& atom) {
    TILEWRIGHT_CHECK(atom.instruction() == MmaInstruction::tcgen05,
                     "only a tcgen05 atom accumulates in tensor memory");
    constexpr int lane = 1 << 16;
    if (atom.m == 128 * atom.cta_group) return Layout({128, atom.n}, {lane, 1});
    if (atom.cta_group == 1) return Layout({{16, 4}, atom.n}, {{lane, 32 * lane}, 1});
    return Layout({64, {atom.n / 2, 2}}, {lane, {1, 64 * lane}});
}

}  // namespace tilewright
