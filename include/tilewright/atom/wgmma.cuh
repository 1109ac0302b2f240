// Hopper's asynchronous MMA, which all 128 threads of a warpgroup issue together:
//
//   wgmma_fence();  wgmma<atom>(d, a, b, accumulate); ...  wgmma_commit();
//   wgmma_wait<0>();  pin_registers(d);
#pragma once

#include "tilewright/atom/descriptor.hpp"
#include "tilewright/atom/operand_lists.cuh"
#include "tilewright/atom/registers.cuh"

namespace tilewright {
namespace detail {

/// What follows the metadata: its selector, the predicate, the signs of A and B, and which operands
/// are MN-major.
TILEWRIGHT_CONSTEXPR Text wgmma_tail(const MmaAtom& atom, int selector) {
    Text text;
    if (atom.sparse()) text.append(", ", selector);
    text.append(", p");
    if (atom.c == DType::s32) return text.append(';');
    text.append(atom.options.negate_a ? ", -1" : ", 1", atom.options.negate_b ? ", -1" : ", 1");
    if (info(atom.a).bits != 16) return text.append(';');
    if (atom.a_storage == Storage::shared) text.append(", ", int(atom.options.a_major));
    return text.append(", ", int(atom.options.b_major), ';');
}

template <MmaAtom atom, int selector>
struct WgmmaTail {
    static constexpr Text text = wgmma_tail(atom, selector);
};

/// What comes before the metadata. A dense atom makes a comment of it, so that one statement serves
/// both sorts: a second would double the time to parse this file.
template <bool sparse>
struct BeforeMetadata {
    static constexpr Text text = Text().append(sparse ? ", " : " // ");
};

/// One specialization for each number of accumulator registers serves every type.
template <int count, bool is_float>
struct WgmmaIssue {
    template <class Head, class Before, class Tail, class... Operands>
    static TILEWRIGHT_DEVICE void issue(Operands&...) {}
};

// Other passes are spared the parsing.
#if TILEWRIGHT_ENABLED(wgmma)
// clang-format off
#define TILEWRIGHT_WGMMA(is_float, USE, n, n1, n2, n3, n4, n5, n6, n7, n8, n9)                     \
    template <>                                                                                    \
    struct WgmmaIssue<n, is_float> {                                                               \
        template <class Head, class Before, class Tail, class D>                                   \
        static TILEWRIGHT_DEVICE void issue(D& d, const uint32_t (&a)[4], uint64_t b,              \
                                            uint32_t metadata, int add) {                          \
            asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #n ", 0;\n%" #n1 " "                 \
                         TILEWRIGHT_VECTOR(n) ", {%" #n6 ",%" #n7 ",%" #n8 ",%" #n9 "}, %" #n4     \
                         "%" #n2 "%" #n5 "\n%" #n3 "\n}"                                           \
                         : TILEWRIGHT_OPERANDS(USE, n)                                             \
                         : "r"(add), "C"(Head::chars), "C"(Before::chars), "C"(Tail::chars),       \
                           "l"(b), "r"(metadata), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));     \
        }                                                                                          \
        template <class Head, class Before, class Tail, class D>                                   \
        static TILEWRIGHT_DEVICE void issue(D& d, uint64_t a, uint64_t b, uint32_t metadata,       \
                                            int add) {                                             \
            asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %" #n ", 0;\n%" #n1 " "                 \
                         TILEWRIGHT_VECTOR(n) ", %" #n6 ", %" #n4 "%" #n2 "%" #n5 "\n%" #n3 "\n}"  \
                         : TILEWRIGHT_OPERANDS(USE, n)                                             \
                         : "r"(add), "C"(Head::chars), "C"(Before::chars), "C"(Tail::chars),       \
                           "l"(b), "r"(metadata), "l"(a));                                         \
        }                                                                                          \
    };
// clang-format on
#define TILEWRIGHT_WGMMA_FLOATS(...) TILEWRIGHT_WGMMA(true, UPDATE_FLOAT, __VA_ARGS__)
#define TILEWRIGHT_WGMMA_WORDS(...) TILEWRIGHT_WGMMA(false, UPDATE_WORD, __VA_ARGS__)
TILEWRIGHT_COUNTS_FLOATS_AND_WORDS(TILEWRIGHT_WGMMA_FLOATS)
TILEWRIGHT_COUNTS_FLOATS_AND_WORDS(TILEWRIGHT_WGMMA_WORDS)
TILEWRIGHT_COUNTS_FLOATS_ONLY(TILEWRIGHT_WGMMA_FLOATS)
TILEWRIGHT_COUNTS_WORDS_ONLY(TILEWRIGHT_WGMMA_WORDS)
#undef TILEWRIGHT_WGMMA_WORDS
#undef TILEWRIGHT_WGMMA_FLOATS
#undef TILEWRIGHT_WGMMA
#endif

template <class A>
concept IsDescriptor = requires(A a, uint64_t bits) {
    bits = a;
};

/// A dense atom's `metadata` is unused, and so may be any register.
template <MmaAtom atom, int selector, class D, class A, class B>
TILEWRIGHT_DEVICE void issue_wgmma(D& d, const A& a, B b, uint32_t metadata, int accumulate) {
    if constexpr (MmaCall<atom, MmaInstruction::wgmma, false, selector>::ok) {
        require_family<atom.family>();
        constexpr bool ss = atom.a_storage == Storage::shared;
        constexpr bool has_a = ss ? IsDescriptor<A> : same_type<A, ARegisters<atom>>;
        static_assert(has_a,
                      "pass A as ARegisters<atom> to an rs atom, and as a descriptor to an ss one");
        static_assert(same_type<D, CRegisters<atom>>,
                      "declare the accumulator as CRegisters<atom>");
        if constexpr (has_a && same_type<D, CRegisters<atom>>) {
            using Issue = WgmmaIssue<Registers<atom>::c, atom.c == DType::f32>;
            using Head = Spelled<Opcode<atom>>;
            using Before = Spelled<BeforeMetadata<atom.sparse()>>;
            using Tail = Spelled<WgmmaTail<atom, selector>>;
            const uint64_t b_bits = b_descriptor<atom>(b);
            if constexpr (ss) {
                const uint64_t a_bits = a_descriptor<atom>(a);
                Issue::template issue<Head, Before, Tail>(d, a_bits, b_bits, metadata, accumulate);
            } else {
                Issue::template issue<Head, Before, Tail>(d, a, b_bits, metadata, accumulate);
            }
        }
    }
}

}  // namespace detail

/// Starts d = A * B + (accumulate ? d : 0), with B behind a matrix_descriptor, and A behind another
/// or in registers. Leave d, a and the operands' memory alone until wgmma_wait.
template <MmaAtom atom, class D, class A = ARegisters<atom>, class B>
TILEWRIGHT_DEVICE void wgmma(D& d, const A& a, B b, bool accumulate = true) {
    detail::issue_wgmma<atom, detail::no_selector>(d, a, b, accumulate, accumulate);
}

/// `wgmma` for a sparse atom. Leave the metadata's register alone until the wait too.
template <MmaAtom atom, class D, class A, class B, int selector>
TILEWRIGHT_DEVICE void wgmma(D& d, const A& a, B b, SparseMetadata<selector> metadata,
                             bool accumulate = true) {
    detail::issue_wgmma<atom, selector>(d, a, b, metadata.word, accumulate);
}

/// Needed before the first wgmma, and after any ordinary access to a register that it uses.
template <detail::MmaFamily family = detail::MmaFamily::sm90_wgmma>
TILEWRIGHT_DEVICE void wgmma_fence() {
    detail::require_family<family>();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Closes the wgmmas issued so far into a group.
template <detail::MmaFamily family = detail::MmaFamily::sm90_wgmma>
TILEWRIGHT_DEVICE void wgmma_commit() {
    detail::require_family<family>();
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most the newest `pending` groups of this warp are unfinished.
template <int pending, detail::MmaFamily family = detail::MmaFamily::sm90_wgmma>
TILEWRIGHT_DEVICE void wgmma_wait() {
    detail::require_family<family>();
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

}  // namespace tilewright
