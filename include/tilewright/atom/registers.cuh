// The arrays that hold a thread's share of an MMA's operands.
#pragma once

#include "tilewright/atom/mma_rules.hpp"

namespace tilewright {
namespace detail {

/// Types narrower than 32 bits are packed into words, low bits first.
template <DType type>
using Register =
    Either<type == DType::f64, double,
           Either<type == DType::f32, float, Either<type == DType::s32, int32_t, uint32_t>>>;

TILEWRIGHT_CONSTEXPR int register_count(int elements, int bits, int threads) {
    return ceil_div(elements * lesser(bits, 32), 32 * threads);
}

template <MmaAtom atom>
struct Registers {
    static constexpr int a =
        register_count(atom.m * atom.a_columns(), atom.operand_bits(), atom.threads());
    static constexpr int b = register_count(atom.n * atom.k, atom.operand_bits(), atom.threads());
    static constexpr int c = register_count(atom.m * atom.n, info(atom.c).bits, atom.threads());
    using A = Register<atom.a>[a];
    using B = Register<atom.b>[b];
    using C = Register<atom.c>[c];
};

}  // namespace detail

/// `CRegisters<atom> d = {};` declares, for example, `float d[4]`.
template <MmaAtom atom>
using ARegisters = typename detail::Registers<atom>::A;
template <MmaAtom atom>
using BRegisters = typename detail::Registers<atom>::B;
template <MmaAtom atom>
using CRegisters = typename detail::Registers<atom>::C;

/// A thread's word of a sparse atom's metadata. With elements of 16 bits or more, selector 0 reads
/// the first two of each four lanes and selector 1 the others, so a word can serve two MMAs.
template <int selector = 0>
struct SparseMetadata {
    uint32_t word;
};

/// Keeps the compiler from moving accesses to these registers across this point. It does not know
/// that an asynchronous instruction goes on using them.
TILEWRIGHT_DEVICE void pin_registers(float& value) { asm volatile("" : "+f"(value)::"memory"); }
TILEWRIGHT_DEVICE void pin_registers(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
TILEWRIGHT_DEVICE void pin_registers(int32_t& value) { asm volatile("" : "+r"(value)::"memory"); }
template <class T>
TILEWRIGHT_DEVICE void pin_registers(T*& pointer) {
    asm volatile("" : "+l"(pointer)::"memory");
}

template <class T, int count>
TILEWRIGHT_DEVICE void pin_registers(T (&values)[count]) {
#pragma unroll
    for (int i = 0; i < count; ++i) pin_registers(values[i]);
}

}  // namespace tilewright
