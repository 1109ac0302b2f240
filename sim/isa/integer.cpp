// Integer arithmetic. Bits of a result above its type are left as they fall.
#include <algorithm>

#include "isa/decoder.hpp"

namespace tilewright::sim {
namespace {

using Wide = __uint128_t;

Wide widen(Type type, uint64_t value) {
    return type.is_signed() ? Wide(__int128_t(int64_t(type.extend(value)))) : type.extend(value);
}

uint64_t saturate_s32(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }

/// d = a + b + carry, where subtracting adds the complement and the carry is a borrow.
void emit_with_carry(Decoder& decoder, Type type, Reg d, Reg a, Reg b, bool subtracts) {
    const bool carries_in = decoder.opcode().ends_with('c'), carries_out = decoder.take("cc");
    const Reg flag = decoder.linker.preset("carry", [](const Warp&, int) { return 0; });
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Wide x = warp.in(a)[lane] & low_bits(type.bits);
            const Wide y = Wide(warp.in(b)[lane] & low_bits(type.bits)) +
                           (carries_in ? warp.in(flag)[lane] : 0);
            const Wide result = subtracts ? x - y : x + y;
            warp.out(d)[lane] = result;
            if (carries_out) warp.out(flag)[lane] = result >> type.bits & 1;
        }
    });
}

bool uses_carry(const Decoder& decoder) {
    const auto& modifiers = decoder.statement.modifiers;
    return decoder.opcode().ends_with('c') || std::count(modifiers.begin(), modifiers.end(), "cc");
}

void decode_add(Decoder& decoder) {
    const Type type = decoder.take_type();
    const bool subtracts = decoder.opcode().starts_with("sub");
    if (uses_carry(decoder)) {
        const Reg d = decoder.destination(), a = decoder.source();
        emit_with_carry(decoder, type, d, a, decoder.source(), subtracts);
    } else if (decoder.take("sat")) {
        if (type.bits > 32) decoder.refuse();
        decoder.binary(type, [=](uint64_t a, uint64_t b) {
            return saturate_s32(int64_t(type.extend(a)) +
                                (subtracts ? -1 : 1) * int64_t(type.extend(b)));
        });
    } else if (subtracts) {
        decoder.binary(type, [](uint64_t a, uint64_t b) { return a - b; });
    } else if (type.count == 2) {
        decoder.binary(type, [](uint64_t a, uint64_t b) {
            return ((a + b) & 0xFFFF) | ((a & ~0xFFFFULL) + (b & ~0xFFFFULL));
        });
    } else {
        decoder.binary(type, [](uint64_t a, uint64_t b) { return a + b; });
    }
}

void decode_multiply(Decoder& decoder) {
    enum Part { low, high, whole };
    const Part part = Part(decoder.require({"lo", "hi", "wide"}));
    Type type = decoder.take_integer_type();
    int high_shift = type.bits;
    if (decoder.opcode().ends_with("24")) {
        type.bits = 24;
        high_shift = 16;
    }
    const Reg d = decoder.destination(), a = decoder.source(), b = decoder.source();
    const Reg zero = decoder.linker.constant(0);
    const Reg c = decoder.opcode().starts_with("mad") ? decoder.source() : zero;
    const bool carries = uses_carry(decoder);
    const Reg sum = carries ? decoder.linker.new_register() : d, addend = carries ? zero : c;
    if (part == high) {
        const auto multiply = [=](uint64_t x, uint64_t y, uint64_t z) {
            return uint64_t(widen(type, x) * widen(type, y) >> high_shift) + z;
        };
        decoder.lanewise(sum, multiply, a, b, addend);
    } else {
        const auto multiply = [=](uint64_t x, uint64_t y, uint64_t z) {
            return type.extend(x) * type.extend(y) + z;
        };
        decoder.lanewise(sum, multiply, a, b, addend);
    }
    if (carries) emit_with_carry(decoder, type, d, sum, c, false);
}

void decode_divide(Decoder& decoder) {
    const Type type = decoder.take_integer_type();
    const bool remainder = decoder.opcode() == "rem";
    decoder.binary(type, [=](uint64_t a, uint64_t b) -> uint64_t {
        a = type.extend(a);
        b = type.extend(b);
        if (b == 0) return UINT64_MAX;  // unspecified
        if (!type.is_signed()) return remainder ? a % b : a / b;
        if (int64_t(b) == -1) return remainder ? 0 : -a;
        return remainder ? int64_t(a) % int64_t(b) : int64_t(a) / int64_t(b);
    });
}

void decode_extreme(Decoder& decoder) {
    const Type type = decoder.take_type();
    const bool is_min = decoder.opcode() == "min", relu = decoder.take("relu");
    decoder.binary(type, [=](uint64_t a, uint64_t b) {
        uint64_t result = 0;
        for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
            const uint64_t chosen = (type.less(a >> shift, b >> shift) == is_min ? a : b) >> shift;
            if (!relu || !type.less(chosen, 0)) result |= (chosen & low_bits(type.bits)) << shift;
        }
        return result;
    });
}

void decode_dot_product(Decoder& decoder) {
    const int count = decoder.opcode() == "dp4a" ? 4 : 2;
    const int first_byte = count == 2 ? 2 * decoder.require({"lo", "hi"}) : 0;
    const Type a_type{decoder.take_type().kind, uint8_t(32 / count)};
    const Type b_type{decoder.take_type().kind, 8};
    decoder.ternary(b32, [=](uint64_t a, uint64_t b, uint64_t sum) {
        for (int i = 0; i < count; ++i) {
            sum += a_type.extend(a >> i * a_type.bits) * b_type.extend(b >> 8 * (first_byte + i));
        }
        return sum;
    });
}

}  // namespace

bool decode_integer(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "add" || opcode == "sub" || opcode == "addc" || opcode == "subc") {
        decode_add(decoder);
    } else if (opcode == "mul" || opcode == "mad" || opcode == "madc" || opcode == "mul24" ||
               opcode == "mad24") {
        decode_multiply(decoder);
    } else if (opcode == "div" || opcode == "rem") {
        decode_divide(decoder);
    } else if (opcode == "min" || opcode == "max") {
        decode_extreme(decoder);
    } else if (opcode == "dp4a" || opcode == "dp2a") {
        decode_dot_product(decoder);
    } else if (opcode == "neg") {
        decoder.unary(decoder.take_integer_type(), [](uint64_t a) { return -a; });
    } else if (opcode == "abs") {
        const Type type = decoder.take_integer_type();
        decoder.unary(type, [=](uint64_t a) { return type.less(a, 0) ? -a : a; });
    } else if (opcode == "sad") {
        const Type type = decoder.take_integer_type();
        decoder.ternary(type, [=](uint64_t a, uint64_t b, uint64_t c) {
            return c + (type.less(a, b) ? b - a : a - b);
        });
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
