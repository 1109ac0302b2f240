// The MMA of sm_100 and sm_110, which one thread issues for its block or for a pair of blocks. It
// accumulates in tensor memory (tensor_memory.cuh), and is done when its commit arrives.
#pragma once

#include "tilewright/atom/descriptor.hpp"
#include "tilewright/atom/mma_rules.hpp"

namespace tilewright {

/// Where an MMA's block scales are in tensor memory. A cell holds four scales of one row, and the
/// ids say at which of its bytes this MMA starts.
struct TensorScales {
    uint32_t a;
    uint32_t b;
    uint32_t a_id = 0;
    uint32_t b_id = 0;
};

/// Where a sparse MMA's metadata starts in tensor memory, with a row of its words in each lane. An
/// MMA reads one column, or with elements of under 16 bits two, of which the first must be even.
struct TensorMetadata {
    uint32_t address;
};

namespace detail {

template <MmaAtom atom>
struct Tcgen05Form {
    static constexpr Text text = atom.ptx(TILEWRIGHT_TOOLKIT);
    static constexpr uint32_t description =
        atom.instruction() == MmaInstruction::tcgen05 ? instruction_descriptor(atom) : 0;
};

// clang-format off
#define TILEWRIGHT_TCGEN05_MMA(operands)                                                           \
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n%1 [%2], " operands ", p;\n}"           \
                 :                                                                                 \
                 : "r"(int(accumulate)), "C"(Spelled<Form>::chars), "r"(d), "l"(a_bits),           \
                   "r"(uint32_t(a_bits)), "l"(b_bits), "r"(metadata.address & ~1u),                \
                   "r"(description), "r"(scales.a), "r"(scales.b)                                  \
                 : "memory")
// clang-format on

template <MmaAtom atom, bool scaled, bool sparse, class A, class B>
TILEWRIGHT_DEVICE void issue_tcgen05(uint32_t d, A a, B b, TensorMetadata metadata,
                                     TensorScales scales, bool accumulate, uint32_t description) {
    constexpr int selector = sparse ? 0 : no_selector;
    if constexpr (MmaCall<atom, MmaInstruction::tcgen05, scaled, selector>::ok) {
        using Form = Tcgen05Form<atom>;
        require_family<atom.family>();
        constexpr bool ts = atom.a_storage == Storage::tensor;
        static_assert(!ts || sizeof a == 4,
                      "give a ts atom A's address in tensor memory, not a descriptor");
        // With the version bit, a descriptor that was made for wgmma is right here too.
        const uint64_t a_bits = ts ? uint64_t(a) : a_descriptor<atom>(a) | tcgen05_version;
        const uint64_t b_bits = b_descriptor<atom>(b) | tcgen05_version;
        // The instruction takes an even column of metadata, and a selector for the odd one.
        description = description | scales.a_id << 29 | scales.b_id << 4 | (metadata.address & 1);
        if constexpr (scaled && sparse) {
            TILEWRIGHT_TCGEN05_MMA("%3, %5, [%6], %7, [%8], [%9]");
        } else if constexpr (scaled) {
            TILEWRIGHT_TCGEN05_MMA("%3, %5, %7, [%8], [%9]");
        } else if constexpr (ts && sparse) {
            TILEWRIGHT_TCGEN05_MMA("[%4], %5, [%6], %7");
        } else if constexpr (ts) {
            TILEWRIGHT_TCGEN05_MMA("[%4], %5, %7");
        } else if constexpr (sparse) {
            TILEWRIGHT_TCGEN05_MMA("%3, %5, [%6], %7");
        } else {
            TILEWRIGHT_TCGEN05_MMA("%3, %5, %7");
        }
    }
}

#undef TILEWRIGHT_TCGEN05_MMA

}  // namespace detail

/// Starts D = A * B + (accumulate ? D : 0). `d` is an address in tensor memory, and `a` and `b`
/// come from matrix_descriptor<tile, MmaInstruction::tcgen05>. A `ts` atom's `a` is an address like
/// `d`, of 8 columns that hold a row in each lane. To choose the shape or the types at run time,
/// pass the instruction_descriptor of another atom of the same family, cta_group and Majors.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(uint32_t d, A a, B b, bool accumulate = true,
                                   uint32_t description = detail::Tcgen05Form<atom>::description) {
    detail::issue_tcgen05<atom, false, false>(d, a, b, {}, {}, accumulate, description);
}

/// `tcgen05_mma` with block scales.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(uint32_t d, A a, B b, TensorScales scales,
                                   bool accumulate = true,
                                   uint32_t description = detail::Tcgen05Form<atom>::description) {
    detail::issue_tcgen05<atom, true, false>(d, a, b, {}, scales, accumulate, description);
}

/// `tcgen05_mma` for a sparse atom, with the kept half of A in `a`.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(uint32_t d, A a, B b, TensorMetadata metadata,
                                   bool accumulate = true,
                                   uint32_t description = detail::Tcgen05Form<atom>::description) {
    detail::issue_tcgen05<atom, false, true>(d, a, b, metadata, {}, accumulate, description);
}

/// The sparse `tcgen05_mma` with block scales.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(uint32_t d, A a, B b, TensorMetadata metadata,
                                   TensorScales scales, bool accumulate = true,
                                   uint32_t description = detail::Tcgen05Form<atom>::description) {
    detail::issue_tcgen05<atom, true, true>(d, a, b, metadata, scales, accumulate, description);
}

}  // namespace tilewright
