// Comparison and selection.
#include "isa/decoder.hpp"
#include "isa/real.hpp"

namespace tilewright::sim {
namespace {

/// A comparison is the set of outcomes that it accepts.
struct Comparison {
    enum Outcome { less = 1, equal = 2, greater = 4, unordered = 8 };
    enum Combine { alone = -1, with_and, with_or, with_xor };

    Real real;
    int accepted;
    Combine combine;

    explicit Comparison(Decoder& decoder) : real{decoder.take_type()} {
        // The position in this list is the set itself, less one.
        accepted = 1 + decoder.take_any({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu",
                                         "equ", "leu", "gtu", "neu", "geu"});
        if (accepted == 0) {
            constexpr int sets[] = {less, less | equal, greater, greater | equal};
            accepted = sets[decoder.require({"lo", "ls", "hi", "hs"})];
        }
        combine = Combine(decoder.take_any({"and", "or", "xor"}));
        real.flushes = decoder.take("ftz");
    }

    bool holds(uint64_t a, uint64_t b) const {
        const Type type = real.type;
        if (!type.is_float()) {
            return accepted & (type.less(a, b) ? less : type.less(b, a) ? greater : equal);
        }
        const double x = real.read(a), y = real.read(b);
        return accepted & (x < y ? less : x > y ? greater : x == y ? equal : unordered);
    }

    bool combined(bool result, uint64_t c) const {
        if (combine == alone) return result;
        return (combine == with_and  ? result & c
                : combine == with_or ? result | c
                                     : result ^ c) &
               1;
    }
};

void decode_setp(Decoder& decoder) {
    const Comparison comparison(decoder);
    const Type type = comparison.real.type;
    const auto [p, q] = decoder.destination_pair();
    const Reg a = decoder.source(type), b = decoder.source(type);
    if (comparison.combine == Comparison::alone && q.row == 0 && !type.is_float()) {
        // The commonest form, without branches: shifted up and with the sign flipped, all are
        // unsigned.
        const int spare = 64 - std::min<int>(type.bits, 64), accepted = comparison.accepted;
        const uint64_t flip = uint64_t{type.is_signed()} << 63;
        const auto holds = [=](uint64_t x, uint64_t y) {
            x = x << spare ^ flip;
            y = y << spare ^ flip;
            return accepted >> ((x >= y) + (x > y)) & 1;
        };
        decoder.lanewise(p, holds, a, b);
        return;
    }
    const Reg c = comparison.combine == Comparison::alone ? Reg{} : decoder.source(pred);
    decoder.emit([=, p = p, q = q](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const uint64_t x = warp.in(a)[lane], y = warp.in(b)[lane], z = warp.in(c)[lane];
            const bool first = comparison.holds(x, y);
            const bool second = type.count == 2 ? comparison.holds(x >> 16, y >> 16) : !first;
            warp.out(p)[lane] = comparison.combined(first, z);
            warp.out(q)[lane] = comparison.combined(second, z);
        }
    });
}

void decode_set(Decoder& decoder) {
    const Type result = decoder.take_type();
    const Comparison comparison(decoder);
    const Type type = comparison.real.type;
    const uint64_t truth =
        result.is_float() ? Real{result}.write(1) : low_bits(type.count == 2 ? 16 : 32);
    const Reg d = decoder.destination(), a = decoder.source(type), b = decoder.source(type);
    const Reg c = comparison.combine == Comparison::alone ? Reg{} : decoder.source(pred);
    const auto set = [=](uint64_t x, uint64_t y, uint64_t z) {
        uint64_t bits = 0;
        for (int shift = 0; shift < 16 * type.count; shift += 16) {
            if (comparison.combined(comparison.holds(x >> shift, y >> shift), z))
                bits |= truth << shift;
        }
        return bits;
    };
    decoder.lanewise(d, set, a, b, c);
}

void decode_select(Decoder& decoder) {
    const Type type = decoder.take_type();
    const Reg d = decoder.destination(), a = decoder.source(type), b = decoder.source(type);
    if (decoder.opcode() == "selp") {
        const auto select = [](uint64_t x, uint64_t y, uint64_t z) {
            return y ^ ((x ^ y) & -(z & 1));
        };
        decoder.lanewise(d, select, a, b, decoder.source(pred));
        return;
    }
    const Real test{.type = decoder.take_type(), .flushes = decoder.take("ftz")};
    const auto select = [=](uint64_t x, uint64_t y, uint64_t z) {
        return (test.type.is_float() ? test.read(z) >= 0 : int32_t(z) >= 0) ? x : y;
    };
    decoder.lanewise(d, select, a, b, decoder.source(test.type));
}

}  // namespace

bool decode_compare(Decoder& decoder) {
    if (decoder.opcode() == "setp") {
        decode_setp(decoder);
    } else if (decoder.opcode() == "set") {
        decode_set(decoder);
    } else if (decoder.opcode() == "selp" || decoder.opcode() == "slct") {
        decode_select(decoder);
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
