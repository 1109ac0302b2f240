// Logic, shifts, bit fields and byte permutation.
#include <algorithm>

#include "isa/decoder.hpp"

namespace tilewright::sim {
namespace {

void decode_lop3(Decoder& decoder) {
    decoder.take_type();
    const Reg d = decoder.destination(), a = decoder.source(), b = decoder.source();
    const Reg c = decoder.source();
    const int table = decoder.immediate();
    const auto look_up = [=](uint64_t x, uint64_t y, uint64_t z) {
        uint64_t result = 0;
        for (int row : Lanes{Mask(table & 0xFF)}) {
            result |= (row & 4 ? x : ~x) & (row & 2 ? y : ~y) & (row & 1 ? z : ~z);
        }
        return result;
    };
    decoder.lanewise(d, look_up, a, b, c);
}

void decode_prmt(Decoder& decoder) {
    // Each mode stands for one of four selectors.
    static constexpr uint16_t selectors[6][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    const int mode = decoder.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
    decoder.ternary(decoder.take_type(), [=](uint64_t a, uint64_t b, uint64_t c) {
        const uint64_t bytes = b << 32 | uint32_t(a);
        uint64_t selector = mode < 0 ? c : selectors[mode][c % 4], result = 0;
        for (int shift = 0; shift < 32; shift += 8, selector >>= 4) {
            const uint64_t byte = field(bytes, 8 * (selector % 8), 8);
            result |= (selector & 8 ? (byte >> 7) * 0xFF : byte) << shift;
        }
        return result;
    });
}

void decode_shift(Decoder& decoder) {
    const Type type = decoder.take_integer_type();
    if (decoder.opcode() == "shl") {
        decoder.binary(type, [](uint64_t a, uint32_t b) { return b < 64 ? a << b : 0; });
    } else if (decoder.opcode() == "shr") {
        decoder.binary(type, [=](uint64_t a, uint32_t b) -> uint64_t {
            if (type.is_signed()) return int64_t(type.extend(a)) >> std::min(b, 63U);
            return b < 64 ? type.extend(a) >> b : 0;
        });
    } else {
        const bool left = decoder.require({"r", "l"}), clamps = decoder.require({"wrap", "clamp"});
        decoder.ternary(type, [=](uint32_t a, uint64_t b, uint32_t c) {
            const uint32_t count = clamps ? std::min(c, 32U) : c % 32;
            return (b << 32 | a) >> (left ? 32 - count : count);
        });
    }
}

void decode_field(Decoder& decoder) {
    const Type type = decoder.take_integer_type();
    if (decoder.opcode() == "bfe") {
        return decoder.ternary(type, [=](uint64_t a, uint8_t first, uint8_t length) -> uint64_t {
            if (length == 0) return 0;
            a = type.extend(a);
            a = type.is_signed() ? int64_t(a) >> std::min<int>(first, 63)
                : first < 64     ? a >> first
                                 : 0;
            return Type{type.kind, length}.extend(a);
        });
    }
    const Reg d = decoder.destination(), a = decoder.source(), b = decoder.source();
    const Reg position = decoder.source();
    const auto insert = [](uint64_t part, uint64_t word, uint8_t first, uint8_t length) {
        if (first >= 64) return word;
        const uint64_t mask = low_bits(length) << first;
        return (word & ~mask) | (part << first & mask);
    };
    decoder.lanewise(d, insert, a, b, position, decoder.source());
}

void decode_width_operation(Decoder& decoder) {
    const bool clamps = decoder.require({"wrap", "clamp"}), is_mask = decoder.opcode() == "bmsk";
    const Type type = decoder.take_integer_type();
    decoder.binary(type, [=](uint32_t a, uint32_t b) -> uint64_t {
        const auto limit = [=](uint32_t n) { return uint8_t(clamps ? std::min(n, 32U) : n % 32); };
        if (is_mask) return low_bits(limit(b)) << limit(a);
        return limit(b) == 0 ? 0 : Type{type.kind, limit(b)}.extend(a);
    });
}

void decode_count(Decoder& decoder) {
    const Type type = decoder.take_integer_type();
    if (decoder.opcode() == "popc") {
        decoder.unary(type, [=](uint64_t a) { return std::popcount(type.extend(a)); });
    } else if (decoder.opcode() == "clz") {
        decoder.unary(type, [=](uint64_t a) { return type.bits - std::bit_width(type.extend(a)); });
    } else if (decoder.opcode() == "brev") {
        decoder.unary(type, [=](uint64_t a) {
            uint64_t result = 0;
            for (int bit = 0; bit < type.bits; ++bit) result = result << 1 | (a >> bit & 1);
            return result;
        });
    } else {
        const bool as_shift = decoder.take("shiftamt");
        decoder.unary(type, [=](uint64_t a) {
            const int bit = int(std::bit_width(type.extend(type.less(a, 0) ? ~a : a))) - 1;
            return as_shift && bit >= 0 ? type.bits - 1 - bit : bit;
        });
    }
}

/// The position of the `offset`-th set bit from `base`, upward or downward.
uint32_t find_nth_set(uint32_t mask, uint32_t base, int32_t offset) {
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : UINT32_MAX;
    const int step = offset > 0 ? 1 : -1;
    for (; base < 32; base += step) {
        if (mask >> base & 1 && (offset -= step) == 0) return base;
    }
    return UINT32_MAX;
}

}  // namespace

bool decode_bits(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "and") {
        decoder.binary(decoder.take_integer_type(), std::bit_and<uint64_t>{});
    } else if (opcode == "or") {
        decoder.binary(decoder.take_integer_type(), std::bit_or<uint64_t>{});
    } else if (opcode == "xor") {
        decoder.binary(decoder.take_integer_type(), std::bit_xor<uint64_t>{});
    } else if (opcode == "not") {
        decoder.unary(decoder.take_integer_type(), std::bit_not<uint64_t>{});
    } else if (opcode == "cnot") {
        const Type type = decoder.take_integer_type();
        decoder.unary(type, [=](uint64_t a) { return type.extend(a) == 0; });
    } else if (opcode == "fns") {
        decoder.ternary(decoder.take_integer_type(), find_nth_set);
    } else if (opcode == "lop3") {
        decode_lop3(decoder);
    } else if (opcode == "prmt") {
        decode_prmt(decoder);
    } else if (opcode == "shl" || opcode == "shr" || opcode == "shf") {
        decode_shift(decoder);
    } else if (opcode == "bfe" || opcode == "bfi") {
        decode_field(decoder);
    } else if (opcode == "bmsk" || opcode == "szext") {
        decode_width_operation(decoder);
    } else if (opcode == "popc" || opcode == "clz" || opcode == "brev" || opcode == "bfind") {
        decode_count(decoder);
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
