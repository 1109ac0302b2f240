// The operations of atom, red, redux and cp.reduce.
#pragma once

#include "isa/decoder.hpp"

namespace tilewright::sim {

struct Reduction {
    enum Operation {
        add,
        min,
        max,
        inc,
        dec,
        bit_and,
        bit_or,
        bit_xor,
        exchange,
        compare_and_swap
    };

    static Operation take_operation(Decoder& decoder);

    Operation operation;
    Type type;

    /// What replaces `old`. Only compare-and-swap has a use for `c`.
    uint64_t apply(uint64_t old, uint64_t b, uint64_t c = 0, bool flushes_f32 = false) const;
    /// The same for each element of `size` bytes in memory.
    void apply(uint8_t* target, const uint8_t* source, size_t size, bool flushes_f32) const;
};

}  // namespace tilewright::sim
