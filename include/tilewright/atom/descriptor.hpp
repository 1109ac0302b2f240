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

/// A descriptor keeps two notes in bits that no instruction uses, so that they outlive a conversion
/// to uint64_t: whether its tile is MN-major, and if so how many units of 16 bytes into a swizzled
/// row it starts. An MMA checks and removes them, which costs nothing where they are constants.
inline constexpr int mn_major_bit = 60, mn_offset_bit = 53;
inline constexpr uint64_t descriptor_notes = uint64_t(0xFF) << mn_offset_bit;
inline constexpr uint64_t tcgen05_version = uint64_t(1) << 46;

/// Every field but the address.
TILEWRIGHT_CONSTEXPR uint64_t descriptor_fields(const SharedLayout& tile, bool tcgen05) {
    const bool swizzled = tile.mode != SwizzleMode::none;
    const uint64_t along_mn = block_pitch(tile, 0), along_k = block_pitch(tile, 1);
    const bool swapped = swizzled && tile.major == Major::mn;
    const uint64_t leading = swapped ? along_mn : swizzled ? 0 : along_k;
    const uint64_t stride = swapped ? along_k : along_mn;
    const uint64_t mode = swizzled ? 4 - byte_swizzle(tile.mode).bits : 0;
    return leading / 16 << 16 | stride / 16 << 32 | (tcgen05 ? tcgen05_version : 0) |
           uint64_t(tile.major == Major::mn) << mn_major_bit | mode << 62;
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

/// A descriptor that knows which mode of its tile is contiguous, so that an atom that expects the
/// other one is a compile error. As a uint64_t it is checked when the kernel runs.
template <Major major>
struct MatrixDescriptor {
    uint64_t bits;

    TILEWRIGHT_FOLDED operator uint64_t() const { return bits; }
    TILEWRIGHT_FOLDED MatrixDescriptor& operator=(uint64_t value) {
        bits = value;
        return *this;
    }

    /// Moves on by that many units of 16 bytes.
    TILEWRIGHT_FOLDED MatrixDescriptor& operator+=(uint64_t units) { return *this = bits + units; }
};

namespace detail {

/// False only if the type says so.
template <class Descriptor, Major major>
inline constexpr bool may_have_major = true;
template <Major own, Major major>
inline constexpr bool may_have_major<MatrixDescriptor<own>, major> = own == major;

#define TILEWRIGHT_WRONG_MAJOR                                                                  \
    "the atom and the tile differ in Major: an MN-major tile needs an atom whose id ends with " \
    "_amn for A or _bmn for B, and a K-major tile one without"

/// What the instruction takes for an operand of `rows` x K elements of `bits` bits.
template <Major major, int rows, int bits, class Descriptor>
TILEWRIGHT_FOLDED uint64_t operand_descriptor(Descriptor given) {
    static_assert(may_have_major<Descriptor, major>, TILEWRIGHT_WRONG_MAJOR);
    const uint64_t descriptor = given;
    TILEWRIGHT_LOOP_CHECK((descriptor >> mn_major_bit & 1) == (major == Major::mn),
                          TILEWRIGHT_WRONG_MAJOR);
    if constexpr (major == Major::mn) {
        const uint32_t start = 16 * (descriptor >> mn_offset_bit & 0x7F);
        TILEWRIGHT_LOOP_CHECK(
            start == 0 || start + rows * bits / 8 <= 256u >> (descriptor >> 62),
            "start an MN-major operand at a multiple of the swizzle's width, unless "
            "it ends within that width");
    }
    return descriptor & ~descriptor_notes;
}

template <MmaAtom atom, class Descriptor>
TILEWRIGHT_FOLDED uint64_t a_descriptor(Descriptor a) {
    return operand_descriptor<atom.options.a_major, atom.m / atom.cta_group, atom.operand_bits()>(
        a);
}

template <MmaAtom atom, class Descriptor>
TILEWRIGHT_FOLDED uint64_t b_descriptor(Descriptor b) {
    if constexpr (atom.sparse() && atom.options.b_major == Major::k) {
        TILEWRIGHT_LOOP_CHECK(uint64_t(b) >> 62 != 3,
                              "a sparse atom reads 64 bytes of each row of B: give B a swizzle of "
                              "64 or 128 bytes, or none");
    }
    return operand_descriptor<atom.options.b_major, atom.n / atom.cta_group, atom.operand_bits()>(
        b);
}

/// matrix_descriptor without its check, for a main loop in which the compiler cannot see that the
/// address is aligned.
template <SharedLayout tile, MmaInstruction reader = MmaInstruction::wgmma>
TILEWRIGHT_FOLDED MatrixDescriptor<tile.major> aligned_descriptor(uint32_t address) {
    static_assert(is_canonical(tile),
                  "build this tile with shared_tile(): a descriptor can only describe evenly "
                  "spaced canonical blocks within 256 KiB");
    constexpr uint64_t fields = descriptor_fields(tile, reader == MmaInstruction::tcgen05);
    return {fields | (address & 0x3FFFF) >> 4};
}

}  // namespace detail

/// The descriptor of the first element of `tile`, whose base in shared memory is `address`. A base
/// that is not aligned is refused, and fails the launch.
template <SharedLayout tile, MmaInstruction reader = MmaInstruction::wgmma>
TILEWRIGHT_FOLDED MatrixDescriptor<tile.major> matrix_descriptor(uint32_t address) {
    // Steps of 32 bytes into a swizzled tile's first row pass, as advance_descriptor adds the same.
    constexpr uint32_t width = uint32_t(tile.mode);
    constexpr uint32_t zeros = width == 16 ? 15 : (tile.alignment() - 1) & ~(width - 32);
    TILEWRIGHT_LOOP_CHECK((address & zeros) == 0, "align the tile's address to tile.alignment()");
    return detail::aligned_descriptor<tile, reader>(address);
}

/// The descriptor of a tile's first element, moved on to (row, k) or (row, k, stage) at the cost of
/// a 32-bit add. That element must start an instruction's operand: a multiple of 8 rows and of 32
/// bytes of K. Any other is refused, and fails the launch.
template <SharedLayout tile, class Descriptor, class... Stage>
TILEWRIGHT_FOLDED MatrixDescriptor<tile.major> advance_descriptor(Descriptor first, uint32_t row,
                                                                  uint32_t k, Stage... stage) {
    static_assert(detail::may_have_major<Descriptor, tile.major>,
                  "advance a descriptor with the tile that it was made from");
    constexpr uint32_t bits = tile.element_bits, width = uint32_t(tile.mode);
    constexpr bool along_k = tile.major == Major::k;
    TILEWRIGHT_LOOP_CHECK(
        row % 8 == 0 && k * bits % 256 == 0 && (along_k || row * bits % 128 == 0),
        "advance a descriptor by multiples of 8 rows and of 32 bytes of K, and in an "
        "MN-major tile by multiples of 16 bytes of rows");
    const uint64_t descriptor = first;
    const uint64_t into_row = along_k ? 0 : row * bits / 8 % width / 16;
    const uint32_t low =
        uint32_t(descriptor) + detail::unswizzled_byte_at<tile>(row, k, stage...) / 16;
    return {((descriptor >> 32 << 32) + (into_row << detail::mn_offset_bit)) | low};
}

/// tcgen05's 32-bit description of an atom, with both scale ids and the sparsity selector 0.
TILEWRIGHT_CONSTEXPR uint32_t instruction_descriptor(const MmaAtom& atom) {
    TILEWRIGHT_CHECK(atom.instruction() == MmaInstruction::tcgen05,
                     "only a tcgen05 atom has an instruction descriptor");
    const uint32_t accumulator = atom.c == DType::s32 ? 2 : atom.c == DType::f32;
    const detail::MmaOptions& options = atom.options;
    return (atom.scale_block() ? uint32_t(atom.scale == DType::ue8m0) << 23 : accumulator << 4) |
           detail::tcgen05_type_code(atom, atom.a) << 7 |
           detail::tcgen05_type_code(atom, atom.b) << 10 | uint32_t(options.negate_a) << 13 |
           uint32_t(options.negate_b) << 14 | uint32_t(options.a_major) << 15 |
           uint32_t(options.b_major) << 16 | uint32_t(atom.n / 8) << 17 |
           uint32_t(atom.m / 16) << 24 | uint32_t(atom.sparse()) << 2;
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
