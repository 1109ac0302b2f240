#include "isa/reduction.hpp"

#include <cstring>

#include "isa/real.hpp"

namespace tilewright::sim {

Reduction::Operation Reduction::take_operation(Decoder& decoder) {
    decoder.take("noftz");
    return Operation(
        decoder.require({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"}));
}

uint64_t Reduction::apply(uint64_t old, uint64_t b, uint64_t c, bool flushes_f32) const {
    if (type.is_float() && operation <= max) {
        const Real real{.type = type, .flushes = flushes_f32 && type.bits == 32};
        uint64_t result = 0;
        for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
            const double x = real.read(old >> shift), y = real.read(b >> shift);
            result |= real.write(operation == add ? x + y : extreme(operation == min, x, y))
                      << shift;
        }
        return result;
    }
    switch (operation) {
        case add:
            return old + b;
        case min:
            return type.less(b, old) ? b : old;
        case max:
            return type.less(old, b) ? b : old;
        case inc:
            return type.less(old, b) ? old + 1 : 0;
        case dec:
            return type.extend(old) == 0 || type.less(b, old) ? b : old - 1;
        case bit_and:
            return old & b;
        case bit_or:
            return old | b;
        case bit_xor:
            return old ^ b;
        case exchange:
            return b;
        default:
            return type.extend(old) == type.extend(b) ? c : old;
    }
}

void Reduction::apply(uint8_t* target, const uint8_t* source, size_t size, bool flushes_f32) const {
    const size_t step = type.bytes();
    for (size_t i = 0; i + step <= size; i += step) {
        uint64_t old = 0, operand = 0;
        std::memcpy(&old, target + i, step);
        std::memcpy(&operand, source + i, step);
        const uint64_t result = apply(old, operand, 0, flushes_f32);
        std::memcpy(target + i, &result, step);
    }
}

}  // namespace tilewright::sim
