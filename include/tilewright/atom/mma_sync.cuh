// mma.sync, which all 32 threads of a warp issue together, with every operand in registers.
#pragma once

#include "tilewright/atom/operand_lists.cuh"
#include "tilewright/atom/registers.cuh"

namespace tilewright {
namespace detail {

/// Which bytes and lanes of the scale registers an MMA reads, so that one register can serve
/// several. The atom's scale layouts are for all four at 0.
struct ScaleSelectors {
    int a_byte = 0;    ///< the first byte: a multiple of the scales in a row
    int a_thread = 0;  ///< 0 or 1: which pair of each four lanes
    int b_byte = 0;
    int b_thread = 0;  ///< 0 to 3: which of each four lanes
};

// Every statement passes 8 A and 4 B operands, repeating a short array, so that operand numbers
// depend only on D's size. The text names the ones that the instruction has.
// clang-format off
#define TILEWRIGHT_MMA_SYNC(USE, n, input, text)                                                   \
    asm volatile("%" #n " " TILEWRIGHT_VECTOR(n) ", " text ", " TILEWRIGHT_VECTOR(n) ";"           \
                 : TILEWRIGHT_OPERANDS(USE, n)                                                     \
                 : "C"(Spelled<Opcode<atom>>::chars), input(a[0]), input(a[1 % as]),               \
                   input(a[2 % as]), input(a[3 % as]), input(a[4 % as]), input(a[5 % as]),         \
                   input(a[6 % as]), input(a[7 % as]), input(b[0]), input(b[1 % bs]),              \
                   input(b[2 % bs]), input(b[3 % bs]))

#define TILEWRIGHT_MMA_SYNC_ANY_SHAPE(USE, input)                                                  \
    if constexpr (ds == 2 && as == 1) TILEWRIGHT_MMA_SYNC(USE, 2, input, "{%3}, {%11}");           \
    if constexpr (ds == 2 && as == 2) TILEWRIGHT_MMA_SYNC(USE, 2, input, "{%3,%4}, {%11}");        \
    if constexpr (ds == 2 && as == 4) TILEWRIGHT_MMA_SYNC(USE, 2, input, "{%3,%4,%5,%6}, {%11,%12}"); \
    if constexpr (ds == 4 && as == 2) TILEWRIGHT_MMA_SYNC(USE, 4, input, "{%5,%6}, {%13}");        \
    if constexpr (ds == 4 && as == 4) TILEWRIGHT_MMA_SYNC(USE, 4, input, "{%5,%6,%7,%8}, {%13,%14}"); \
    if constexpr (ds == 4 && as == 8)                                                              \
        TILEWRIGHT_MMA_SYNC(USE, 4, input, "{%5,%6,%7,%8,%9,%10,%11,%12}, {%13,%14,%15,%16}")

#define TILEWRIGHT_MMA_SP(USE, n, inputs, metadata_and_selector)                                   \
    asm volatile("%" #n " " TILEWRIGHT_VECTOR(n) ", " inputs ", " TILEWRIGHT_VECTOR(n) ", "        \
                 metadata_and_selector ";"                                                         \
                 : TILEWRIGHT_OPERANDS(USE, n)                                                     \
                 : "C"(Spelled<Opcode<atom>>::chars), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),  \
                   "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata.word), "n"(selector))
// clang-format on

template <MmaAtom atom, class D, int ds, class In, int as, int bs>
TILEWRIGHT_DEVICE void issue_mma_sync(D (&d)[ds], const In (&a)[as], const In (&b)[bs]) {
    if constexpr (same_type<D, double>) {
        TILEWRIGHT_MMA_SYNC_ANY_SHAPE(UPDATE_DOUBLE, "d");
    } else if constexpr (same_type<D, float>) {
        TILEWRIGHT_MMA_SYNC_ANY_SHAPE(UPDATE_FLOAT, "r");
    } else {
        TILEWRIGHT_MMA_SYNC_ANY_SHAPE(UPDATE_WORD, "r");
    }
}

template <MmaAtom atom, class D, class In, int selector>
TILEWRIGHT_DEVICE void issue_mma_sp(D& d, const In& a, const In& b,
                                    SparseMetadata<selector> metadata) {
    if constexpr (atom.c == DType::f32) {
        TILEWRIGHT_MMA_SP(UPDATE_FLOAT, 4, "{%5,%6,%7,%8}, {%9,%10,%11,%12}", "%13, %14");
    } else if constexpr (atom.c == DType::s32) {
        TILEWRIGHT_MMA_SP(UPDATE_WORD, 4, "{%5,%6,%7,%8}, {%9,%10,%11,%12}", "%13, %14");
    } else {
        TILEWRIGHT_MMA_SP(UPDATE_WORD, 2, "{%3,%4,%5,%6}, {%7,%8,%9,%10}", "%11, %12");
    }
}

// clang-format off
#define TILEWRIGHT_SCALED_MMA(b_registers, metadata)                                               \
    asm volatile("%4 {%0,%1,%2,%3}, {%5,%6,%7,%8}, " b_registers ", {%0,%1,%2,%3}, " metadata      \
                 "%13, {%14,%15}, %16, {%17,%18};"                                                 \
                 : TILEWRIGHT_OPERANDS(UPDATE_FLOAT, 4)                                            \
                 : "C"(Spelled<Opcode<atom>>::chars), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),  \
                   "r"(b[0]), "r"(b[1]), "r"(b[2 % bs]), "r"(b[3 % bs]), "r"(a_scales),            \
                   "n"(select.a_byte), "n"(select.a_thread), "r"(b_scales), "n"(select.b_byte),    \
                   "n"(select.b_thread), "r"(word))
// clang-format on

template <MmaAtom atom, ScaleSelectors select, int bs>
TILEWRIGHT_DEVICE void issue_scaled_mma(float (&d)[4], const uint32_t (&a)[4],
                                        const uint32_t (&b)[bs], uint32_t word, uint32_t a_scales,
                                        uint32_t b_scales) {
    constexpr int run = atom.k / atom.scale_block();
    static_assert(((select.a_byte | select.b_byte) & ~(4 - run)) == 0 &&
                      (select.a_thread & ~1) == 0 && (select.b_thread & ~3) == 0,
                  "select a byte below 4 that is a multiple of the scales in a row, A's thread "
                  "from 0 to 1 and B's from 0 to 3");
    if constexpr (atom.sparse()) {
        TILEWRIGHT_SCALED_MMA("{%9,%10,%11,%12}", "%19, 0, ");
    } else {
        TILEWRIGHT_SCALED_MMA("{%9,%10}", "");
    }
}

#undef TILEWRIGHT_SCALED_MMA
#undef TILEWRIGHT_MMA_SP
#undef TILEWRIGHT_MMA_SYNC_ANY_SHAPE
#undef TILEWRIGHT_MMA_SYNC

/// Reports the first thing that is wrong with a call, and only that.
template <MmaAtom atom, bool scaled, class D, class A, class B, int selector = no_selector>
struct MmaSyncCall {
    static constexpr bool legal = LegalMma<atom>::value;
    static constexpr bool warp = atom.instruction() == MmaInstruction::mma_sync;
    static constexpr bool scales = scaled == (atom.scale_block() > 0);
    static constexpr bool arrays = same_type<D, CRegisters<atom>> &&
                                   same_type<A, ARegisters<atom>> && same_type<B, BRegisters<atom>>;
    static constexpr bool dense_ok = legal && warp && scales && arrays;
    static constexpr bool ok = MetadataCheck<atom, selector, dense_ok>::ok;

    static_assert(!legal || warp, "this is not an mma.sync atom: call wgmma or tcgen05_mma");
    static_assert(!legal || !warp || scales,
                  "pass the two scale registers to a block-scaled atom, and to no other");
    static_assert(
        dense_ok || !legal || !warp || !scales,
        "declare the operands as CRegisters<atom>, ARegisters<atom> and BRegisters<atom>, "
        "and pass them in that order");
};

}  // namespace detail

/// d += A * B.
template <MmaAtom atom, class D, class A, class B>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b) {
    if constexpr (detail::MmaSyncCall<atom, false, D, A, B>::ok) {
        detail::require_family<atom.family>();
        detail::issue_mma_sync<atom>(d, a, b);
    }
}

/// d += A * B with block scales, which are bytes of `a_scales` and `b_scales`.
template <MmaAtom atom, detail::ScaleSelectors select = detail::ScaleSelectors{}, class D, class A,
          class B>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, uint32_t a_scales, uint32_t b_scales) {
    if constexpr (detail::MmaSyncCall<atom, true, D, A, B>::ok) {
        detail::require_family<atom.family>();
        // The metadata operand is unused, and so may be any register.
        detail::issue_scaled_mma<atom, select>(d, a, b, a_scales, a_scales, b_scales);
    }
}

/// d += A * B for a sparse atom, with the kept half of A in `a`.
template <MmaAtom atom, class D, class A, class B, int selector>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, SparseMetadata<selector> metadata) {
    if constexpr (detail::MmaSyncCall<atom, false, D, A, B, selector>::ok) {
        detail::require_family<atom.family>();
        detail::issue_mma_sp<atom>(d, a, b, metadata);
    }
}

/// The sparse `mma` with block scales.
template <MmaAtom atom, detail::ScaleSelectors select = detail::ScaleSelectors{}, class D, class A,
          class B, int selector>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, SparseMetadata<selector> metadata,
                           uint32_t a_scales, uint32_t b_scales) {
    if constexpr (detail::MmaSyncCall<atom, true, D, A, B, selector>::ok) {
        detail::require_family<atom.family>();
        detail::issue_scaled_mma<atom, select>(d, a, b, metadata.word, a_scales, b_scales);
    }
}

namespace detail {

/// `mma` without scales, by the atom that is `at_full_rate` here.
template <MmaAtom atom, class D, class A, class B, class... Metadata>
TILEWRIGHT_DEVICE void plain_mma(D& d, const A& a, const B& b, Metadata... metadata) {
    constexpr MmaAtom own = at_full_rate(atom, compiled_target);
    constexpr uint32_t one = info(DType::ue8m0).bias();
    if constexpr (own.scale_block() > 0) {
        mma<own>(d, a, b, metadata..., one, one);
    } else {
        mma<own>(d, a, b, metadata...);
    }
}

}  // namespace detail

}  // namespace tilewright
