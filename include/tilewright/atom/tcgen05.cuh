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

namespace detail {

template <MmaAtom atom, bool scaled>
struct Tcgen05Call {
    static constexpr bool legal = LegalMma<atom>::value;
    static constexpr bool tcgen05 = atom.instruction() == MmaInstruction::tcgen05;
    static constexpr bool ok = legal && tcgen05 && scaled == (atom.scale_block() > 0);
    static constexpr Text text = atom.ptx(TILEWRIGHT_TOOLKIT);
    static constexpr uint32_t description = ok ? instruction_descriptor(atom) : 0;

    static_assert(!legal || tcgen05, "this is not a tcgen05 atom: call mma or wgmma");
    static_assert(ok || !legal || !tcgen05,
                  "pass TensorScales to a block-scaled atom, and to no other");

    // With the version bit, a descriptor that was made for wgmma is right here too.
    template <class Descriptor>
    static TILEWRIGHT_DEVICE uint64_t a_bits(Descriptor a) {
        return a_descriptor<atom>(a) | tcgen05_version;
    }
    template <class Descriptor>
    static TILEWRIGHT_DEVICE uint64_t b_bits(Descriptor b) {
        return b_descriptor<atom>(b) | tcgen05_version;
    }
};

}  // namespace detail

/// Starts D = A * B + (accumulate ? D : 0). `d` is an address in tensor memory, and `a` and `b`
/// come from matrix_descriptor<tile, MmaInstruction::tcgen05>. A `ts` atom's `a` is an address like
/// `d`, of 8 columns that hold a row in each lane. To choose the shape or the types at run time,
/// pass the instruction_descriptor of another atom of the same family, cta_group and Majors.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(
    uint32_t d, A a, B b, bool accumulate = true,
    uint32_t description = detail::Tcgen05Call<atom, false>::description) {
    using Call = detail::Tcgen05Call<atom, false>;
    if constexpr (Call::ok && atom.a_storage == detail::Storage::tensor) {
        static_assert(sizeof a == 4,
                      "give a ts atom A's address in tensor memory, not a descriptor");
        detail::require_family<atom.family>();
        asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n%1 [%2], [%3], %4, %5, p;\n}"
                     :
                     : "r"(int(accumulate)), "C"(detail::Spelled<Call>::chars), "r"(d),
                       "r"(uint32_t(a)), "l"(Call::b_bits(b)), "r"(description)
                     : "memory");
    } else if constexpr (Call::ok) {
        detail::require_family<atom.family>();
        asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n%1 [%2], %3, %4, %5, p;\n}"
                     :
                     : "r"(int(accumulate)), "C"(detail::Spelled<Call>::chars), "r"(d),
                       "l"(Call::a_bits(a)), "l"(Call::b_bits(b)), "r"(description)
                     : "memory");
    }
}

/// `tcgen05_mma` with block scales.
template <MmaAtom atom, class A, class B>
TILEWRIGHT_DEVICE void tcgen05_mma(
    uint32_t d, A a, B b, TensorScales scales, bool accumulate = true,
    uint32_t description = detail::Tcgen05Call<atom, true>::description) {
    using Call = detail::Tcgen05Call<atom, true>;
    if constexpr (Call::ok) {
        detail::require_family<atom.family>();
        asm volatile(
            "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n%1 [%2], %3, %4, %5, [%6], [%7], p;\n}"
            :
            : "r"(int(accumulate)), "C"(detail::Spelled<Call>::chars), "r"(d), "l"(Call::a_bits(a)),
              "l"(Call::b_bits(b)), "r"(description | scales.a_id << 29 | scales.b_id << 4),
              "r"(scales.a), "r"(scales.b)
            : "memory");
    }
}

}  // namespace tilewright
