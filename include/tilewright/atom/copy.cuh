// Issues copy atoms. Shared and tensor memory are named by their 32-bit addresses.
#pragma once

#include "tilewright/atom/copy.hpp"
#include "tilewright/atom/operand_lists.cuh"

namespace tilewright {
namespace detail {

/// 16x32bx2 takes the distance in columns to its second half.
template <CopyAtom atom>
struct CopyImmediate {
    static constexpr Text text =
        atom.form == CopyForm::lanes16x32bx2 ? Text().append(", ", atom.repeats) : Text();
};

template <int count, bool is_float>
struct CopyIssue {
    template <class Head, class Tail, class... Operands>
    static TILEWRIGHT_DEVICE void load(Operands&...) {}
    template <class Head, class Tail, class... Operands>
    static TILEWRIGHT_DEVICE void store(Operands&...) {}
};

// clang-format off
#define TILEWRIGHT_COPY(is_float, WRITE, READ, n, n1, n2)                                          \
    template <>                                                                                    \
    struct CopyIssue<n, is_float> {                                                                \
        template <class Head, class Tail, class D>                                                 \
        static TILEWRIGHT_DEVICE void load(D& d, uint32_t address) {                               \
            asm volatile("%" #n " " TILEWRIGHT_VECTOR(n) ", [%" #n1 "]%" #n2 ";"                   \
                         : TILEWRIGHT_OPERANDS(WRITE, n)                                           \
                         : "C"(Head::chars), "r"(address), "C"(Tail::chars) : "memory");           \
        }                                                                                          \
        template <class Head, class Tail, class D>                                                 \
        static TILEWRIGHT_DEVICE void store(uint32_t address, const D& d) {                        \
            asm volatile("%" #n " [%" #n1 "]%" #n2 ", " TILEWRIGHT_VECTOR(n) ";"                   \
                         :: TILEWRIGHT_OPERANDS(READ, n),                                          \
                            "C"(Head::chars), "r"(address), "C"(Tail::chars) : "memory");          \
        }                                                                                          \
    };
// clang-format on
#define TILEWRIGHT_COPY_BOTH(...)                               \
    TILEWRIGHT_COPY(true, WRITE_FLOAT, READ_FLOAT, __VA_ARGS__) \
    TILEWRIGHT_COPY(false, WRITE_WORD, READ_WORD, __VA_ARGS__)
// Passes that cannot issue a size are spared its parsing.
#if TILEWRIGHT_ENABLED(ldmatrix)
TILEWRIGHT_COUNTS_1_TO_4(TILEWRIGHT_COPY_BOTH)
#endif
#if TILEWRIGHT_ENABLED(tcgen05_alloc)
TILEWRIGHT_COUNTS_8_TO_128(TILEWRIGHT_COPY_BOTH)
#endif
#undef TILEWRIGHT_COPY_BOTH
#undef TILEWRIGHT_COPY

template <CopyAtom atom, bool store, class T, int count>
struct CopyCall {
    static constexpr bool direction =
        atom.instruction != CopyInstruction::cp_async && atom.is_store() == store;
    static constexpr bool ok =
        atom.exists() && direction && count == atom.words() && sizeof(T) == 4;
    using Issue = CopyIssue<count, same_type<T, float>>;
    using Head = Spelled<Opcode<atom>>;
    using Tail = Spelled<CopyImmediate<atom>>;

    static_assert(atom.exists(), TILEWRIGHT_COPY_ILLEGAL);
    static_assert(!atom.exists() || direction,
                  "put the destination first: copy(registers, address) for a load, copy(address, "
                  "registers) for a store, and copy(address, pointer) for cp.async");
    static_assert(ok || !atom.exists() || !direction,
                  "pass an array of atom.words() floats or 32-bit integers");
};

}  // namespace detail

/// ldmatrix or tcgen05_ld, by a whole warp. After tcgen05_ld, call TensorMemory::wait_loads.
template <CopyAtom atom, class T, int count>
TILEWRIGHT_DEVICE void copy(T (&to)[count], uint32_t from) {
    using Call = detail::CopyCall<atom, false, T, count>;
    if constexpr (Call::ok) {
        require<atom.feature()>();
        Call::Issue::template load<typename Call::Head, typename Call::Tail>(to, from);
    }
}

/// stmatrix or tcgen05_st, by a whole warp.
template <CopyAtom atom, class T, int count>
TILEWRIGHT_DEVICE void copy(uint32_t to, const T (&from)[count]) requires(atom.threads() > 1) {
    using Call = detail::CopyCall<atom, true, T, count>;
    if constexpr (Call::ok) {
        require<atom.feature()>();
        Call::Issue::template store<typename Call::Head, typename Call::Tail>(to, from);
    }
}

/// Starts a cp.async from global to shared memory. It reads `valid_bytes` and fills the rest with
/// zeros. Both addresses are multiples of the atom's size.
template <CopyAtom atom>
TILEWRIGHT_DEVICE void copy(uint32_t to, const void* from, int valid_bytes = 4 * atom.repeats) {
    static_assert(atom.exists() && atom.instruction == detail::CopyInstruction::cp_async,
                  "copy from a pointer with cp_async_x1, cp_async_x2 or cp_async_x4");
    require<atom.feature()>();
    asm volatile("%0 [%1], [%2], %3, %4;"
                 :
                 : "C"(detail::Spelled<detail::Opcode<atom>>::chars), "r"(to),
                   "l"(__cvta_generic_to_global(from)), "n"(4 * atom.repeats), "r"(valid_bytes)
                 : "memory");
}

/// Closes this thread's cp.async copies so far into a group.
template <Feature feature = Feature::cp_async>
TILEWRIGHT_DEVICE void cp_async_commit() {
    require<feature>();
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most the newest `pending` groups of this thread are unfinished.
template <int pending, Feature feature = Feature::cp_async>
TILEWRIGHT_DEVICE void cp_async_wait() {
    require<feature>();
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace tilewright
