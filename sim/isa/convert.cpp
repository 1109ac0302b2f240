// cvt: between integers, floats, and packed narrow floats.
#include <algorithm>

#include "isa/decoder.hpp"
#include "isa/real.hpp"
#include "numeric/tensor_core.hpp"

namespace tilewright::sim {
namespace {

/// One or two floats of at most 32 bits in a register.
struct Packing {
    FloatFormat format = f32_format;
    bool is_ue8m0 = false;
    int count = 1;
    int stride = 32;  // in bits

    static std::optional<Packing> named(std::string_view name) {
        const int count = name.ends_with("x2") ? 2 : 1;
        if (count == 2) name.remove_suffix(2);
        if (name == "f32" && count == 1) return Packing{};
        if (name == "ue8m0") return Packing{f32_format, true, count, 8};
        const std::optional<Element> element = Element::named(name);
        if (!element || element->kind != Element::floating) return {};
        return Packing{element->format, false, count, int(std::bit_ceil(unsigned(element->bits)))};
    }

    /// tf32 sits at the top of its register.
    int low_padding() const { return stride == 32 ? 32 - format.bits() : 0; }
    double read(uint64_t bits) const { return is_ue8m0 ? decode_ue8m0(bits) : format.decode(bits); }
};

void decode_narrowing(Decoder& decoder, const Packing& to, const Packing& from) {
    const Rounding rounding = decoder.take_rounding().value_or(Rounding::nearest_even);
    const bool relu = decoder.take("relu"), saturates = decoder.take("satfinite");
    const Type source_type = from.count == 1 ? Type{Type::ieee, 32} : b32;
    const Reg d = decoder.destination(), a = decoder.source(source_type);
    const Reg b = to.count > from.count ? decoder.source(source_type) : a;
    const auto convert = [=](uint64_t bits) -> uint64_t {
        double value = from.read(bits);
        if (relu && value <= 0) value = 0;
        if (rounding == Rounding::nearest_away && std::isnan(value))
            return bits & ~low_bits(to.low_padding());
        if (to.is_ue8m0) return encode_ue8m0(value, rounding == Rounding::up, saturates);
        return to.format.encode(value, rounding, saturates) << to.low_padding();
    };
    const auto convert_both = [=](uint64_t high, uint64_t low) {
        if (to.count == 1) return convert(low);
        return convert(from.count == 2 ? high >> from.stride : high) << to.stride | convert(low);
    };
    decoder.lanewise(d, convert_both, a, b);
}

double round_to_integer(double value, Rounding rounding) {
    if (rounding == Rounding::nearest_even) return std::nearbyint(value);
    if (rounding == Rounding::toward_zero) return std::trunc(value);
    return rounding == Rounding::down ? std::floor(value) : std::ceil(value);
}

uint64_t clamp_integer(Type to, __int128_t value) {
    const __int128_t highest = low_bits(to.bits - to.is_signed());
    return std::clamp<__int128_t>(value, to.is_signed() ? -highest - 1 : 0, highest);
}

void decode_from_integer(Decoder& decoder, Real to, Type from) {
    if (!to.type.is_float() && !to.unit_range) {
        return decoder.unary(from, [=](uint64_t a) { return to.type.extend(from.extend(a)); });
    }
    const Reg d = decoder.destination(), a = decoder.source(from);
    decoder.emit([=](Warp& warp, Mask lanes) {
        const HostRounding rounding(to);
        for (int lane : Lanes{lanes}) {
            const uint64_t bits = from.extend(warp.in(a)[lane]);
            const __int128_t value = from.is_signed() ? __int128_t(int64_t(bits)) : bits;
            const double high = double(int64_t(value >> 32)) * 0x1p32, low = uint32_t(bits);
            warp.out(d)[lane] = !to.type.is_float()  ? clamp_integer(to.type, value)
                                : bits == 0          ? 0
                                : to.type.bits == 64 ? to.write(high + low)
                                                     : to.write(add_rounding_to_odd(high, low));
        }
    });
}

void decode_from_float(Decoder& decoder, Real to, Real from) {
    const int integral = decoder.take_any({"rni", "rzi", "rmi", "rpi"});
    if (!to.type.is_float()) {
        const bool nan_is_zero = from.type.bits < 64 && to.type.bits < 64;
        return decoder.unary(from.type, [=](uint64_t a) -> uint64_t {
            const double value = round_to_integer(from.read(a), Rounding(integral));
            if (std::isnan(value))
                return nan_is_zero ? 0 : to.type.extend(1ULL << (to.type.bits - 1));
            return clamp_integer(to.type, __int128_t(std::clamp(value, -0x1p65, 0x1p65)));
        });
    }
    // These two keep the payload of a NaN.
    const bool is_plain = !to.unit_range && !to.flushes && !from.flushes;
    if (is_plain && from.type.kind == Type::bfloat && to.type.bits == 32) {
        return decoder.unary(from.type, [](uint64_t a) { return a << 16; });
    }
    if (is_plain && from.type.bits == 32 && to.type.bits == 64) {
        return decoder.unary(from.type,
                             [=](uint32_t a) { return to.write(std::bit_cast<float>(a)); });
    }
    decoder.unary(from.type, [=](uint64_t a) {
        const double value = from.read(a);
        return to.write(integral < 0 ? value : round_to_integer(value, Rounding(integral)));
    });
}

void decode_pack(Decoder& decoder) {
    decoder.require({"sat"});
    const int choice = decoder.require({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
    const Type to{choice % 2 ? Type::signed_int : Type::unsigned_int, uint8_t(2 << choice / 2)};
    decoder.ignore({"s32", "b32"});
    const Reg d = decoder.destination(), a = decoder.source(), b = decoder.source();
    const auto pack = [=](int32_t high, int32_t low, uint64_t rest) {
        const auto part = [=](int32_t value) {
            return clamp_integer(to, value) & low_bits(to.bits);
        };
        return (rest << to.bits | part(high)) << to.bits | part(low);
    };
    decoder.lanewise(d, pack, a, b, to.bits == 16 ? Reg{} : decoder.source());
}

}  // namespace

bool decode_convert(Decoder& decoder) {
    if (decoder.opcode() != "cvt") return false;
    if (decoder.take("pack")) {
        decode_pack(decoder);
        return true;
    }
    const auto is_type = [](std::string_view word) {
        return Type::named(word) || Packing::named(word);
    };
    const std::string_view to_name = decoder.take_if(is_type), from_name = decoder.take_if(is_type);
    const std::optional<Type> to = Type::named(to_name), from = Type::named(from_name);
    const auto& modifiers = decoder.statement.modifiers;
    const bool clamps = std::any_of(modifiers.begin(), modifiers.end(), [](std::string_view word) {
        return word == "relu" || word == "satfinite";
    });
    if (!to || !from || to->count == 2 || clamps) {
        const auto to_packing = Packing::named(to_name), from_packing = Packing::named(from_name);
        if (!to_packing || !from_packing) decoder.refuse();
        decode_narrowing(decoder, *to_packing, *from_packing);
        return true;
    }
    if (to->bits > 64 || from->bits > 64) decoder.refuse();
    const bool flushes = decoder.take("ftz");
    const Real result{*to, decoder.take_rounding().value_or(Rounding::nearest_even),
                      flushes && to->bits == 32, decoder.take("sat")};
    if (from->is_float()) {
        decode_from_float(decoder, result, {.type = *from, .flushes = flushes && from->bits == 32});
    } else {
        decode_from_integer(decoder, result, *from);
    }
    return true;
}

}  // namespace tilewright::sim
