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

// Every statement passes 8 A and 4 B operands, repeating a short array, and then the metadata and
// the scales, so that operand numbers depend only on D's size. The text names the ones that the
// instruction has.
// clang-format off
#define TILEWRIGHT_MMA_SYNC(USE, n, input, a_count, b_count, text, tail)                           \
    if constexpr (ds == n && as == a_count && bs == b_count)                                       \
        asm volatile("%" #n " " TILEWRIGHT_VECTOR(n) ", " text ", " TILEWRIGHT_VECTOR(n) tail ";"  \
                     : TILEWRIGHT_OPERANDS(USE, n)                                                 \
                     : "C"(Spelled<Opcode<atom>>::chars), input(a[0]), input(a[1 % as]),           \
                       input(a[2 % as]), input(a[3 % as]), input(a[4 % as]), input(a[5 % as]),     \
                       input(a[6 % as]), input(a[7 % as]), input(b[0]), input(b[1 % bs]),          \
                       input(b[2 % bs]), input(b[3 % bs]), "r"(metadata), "n"(selector),           \
                       "r"(a_scales), "n"(select.a_byte), "n"(select.a_thread),                    \
                       "r"(b_scales), "n"(select.b_byte), "n"(select.b_thread));

#define TILEWRIGHT_MMA_SYNC_UNSCALED(USE, in)                                                      \
    TILEWRIGHT_MMA_SYNC(USE, 2, in, 1, 1, "{%3}, {%11}", "")                                       \
    TILEWRIGHT_MMA_SYNC(USE, 2, in, 2, 1, "{%3,%4}, {%11}", "")                                    \
    TILEWRIGHT_MMA_SYNC(USE, 2, in, 4, 2, "{%3,%4,%5,%6}, {%11,%12}", "")                          \
    TILEWRIGHT_MMA_SYNC(USE, 2, in, 4, 4, "{%3,%4,%5,%6}, {%11,%12,%13,%14}", ", %15, %16")        \
    TILEWRIGHT_MMA_SYNC(USE, 4, in, 2, 1, "{%5,%6}, {%13}", "")                                    \
    TILEWRIGHT_MMA_SYNC(USE, 4, in, 4, 2, "{%5,%6,%7,%8}, {%13,%14}", "")                          \
    TILEWRIGHT_MMA_SYNC(USE, 4, in, 4, 4, "{%5,%6,%7,%8}, {%13,%14,%15,%16}", ", %17, %18")        \
    TILEWRIGHT_MMA_SYNC(USE, 4, in, 8, 4, "{%5,%6,%7,%8,%9,%10,%11,%12}, {%13,%14,%15,%16}", "")
// clang-format on

template <MmaAtom atom, bool scaled, int selector, ScaleSelectors select = ScaleSelectors{},
          class D, class A, class B>
TILEWRIGHT_DEVICE void issue_mma_sync(D& d, const A& a, const B& b, uint32_t metadata = 0,
                                      uint32_t a_scales = 0, uint32_t b_scales = 0) {
    constexpr bool ok = MmaCall<atom, MmaInstruction::mma_sync, scaled, selector>::ok;
    constexpr bool arrays = same_type<D, CRegisters<atom>> && same_type<A, ARegisters<atom>> &&
                            same_type<B, BRegisters<atom>>;
    static_assert(arrays || !ok,
                  "declare the operands as CRegisters<atom>, ARegisters<atom> and "
                  "BRegisters<atom>, and pass them in that order");
    if constexpr (ok && arrays) {
        require_family<atom.family>();
        constexpr int ds = Registers<atom>::c, as = Registers<atom>::a, bs = Registers<atom>::b;
        if constexpr (scaled) {
            constexpr int run = atom.k / atom.scale_block();
            static_assert(((select.a_byte | select.b_byte) & ~(4 - run)) == 0 &&
                              (select.a_thread & ~1) == 0 && (select.b_thread & ~3) == 0,
                          "select a byte below 4 that is a multiple of the scales in a row, A's "
                          "thread from 0 to 1 and B's from 0 to 3");
            TILEWRIGHT_MMA_SYNC(UPDATE_FLOAT, 4, "r", 4, 2, "{%5,%6,%7,%8}, {%13,%14}",
                                ", %19, {%20,%21}, %22, {%23,%24}")
            TILEWRIGHT_MMA_SYNC(UPDATE_FLOAT, 4, "r", 4, 4, "{%5,%6,%7,%8}, {%13,%14,%15,%16}",
                                ", %17, %18, %19, {%20,%21}, %22, {%23,%24}")
        } else if constexpr (atom.c == DType::f64) {
            TILEWRIGHT_MMA_SYNC_UNSCALED(UPDATE_DOUBLE, "d")
        } else if constexpr (atom.c == DType::f32) {
            TILEWRIGHT_MMA_SYNC_UNSCALED(UPDATE_FLOAT, "r")
        } else {
            TILEWRIGHT_MMA_SYNC_UNSCALED(UPDATE_WORD, "r")
        }
    }
}

#undef TILEWRIGHT_MMA_SYNC_UNSCALED
#undef TILEWRIGHT_MMA_SYNC

}  // namespace detail

/// d += A * B.
template <MmaAtom atom, class D, class A, class B>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b) {
    detail::issue_mma_sync<atom, false, detail::no_selector>(d, a, b);
}

/// d += A * B with block scales, which are bytes of `a_scales` and `b_scales`.
template <MmaAtom atom, detail::ScaleSelectors select = detail::ScaleSelectors{}, class D, class A,
          class B>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, uint32_t a_scales, uint32_t b_scales) {
    detail::issue_mma_sync<atom, true, detail::no_selector, select>(d, a, b, 0, a_scales, b_scales);
}

/// d += A * B for a sparse atom, with the kept half of A in `a`.
template <MmaAtom atom, class D, class A, class B, int selector>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, SparseMetadata<selector> metadata) {
    detail::issue_mma_sync<atom, false, selector>(d, a, b, metadata.word);
}

/// The sparse `mma` with block scales.
template <MmaAtom atom, detail::ScaleSelectors select = detail::ScaleSelectors{}, class D, class A,
          class B, int selector>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, SparseMetadata<selector> metadata,
                           uint32_t a_scales, uint32_t b_scales) {
    detail::issue_mma_sync<atom, true, selector, select>(d, a, b, metadata.word, a_scales,
                                                         b_scales);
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
