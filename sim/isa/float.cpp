// Floating-point arithmetic. The .approx and .full forms give the correctly rounded result.
#include "isa/decoder.hpp"
#include "isa/real.hpp"

namespace tilewright::sim {
namespace {

using Operation = std::function<double(double, double, double)>;

/// a + b, fit to be rounded to the result's type.
double sum(const Real& result, double a, double b) {
    if (result.type.bits == 64) return a + b;
    // Rounding down gives an exact zero the negative sign.
    return result.rounding == Rounding::down ? -add_rounding_to_odd(-a, -b)
                                             : add_rounding_to_odd(a, b);
}

float as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
uint32_t as_bits(float value) {
    return std::isnan(value) ? f32_format.nan() : std::bit_cast<uint32_t>(value);
}

/// The commonest instructions, in the host's own f32.
bool decode_plain_f32(Decoder& decoder, const Real& real) {
    const Type type = real.type;
    if (type.bits != 32 || type.count != 1 || real.flushes || real.unit_range) return false;
    if (real.rounding != Rounding::nearest_even) return false;
    if (decoder.opcode() == "add") {
        decoder.binary(type,
                       [](uint32_t a, uint32_t b) { return as_bits(as_float(a) + as_float(b)); });
    } else if (decoder.opcode() == "mul") {
        decoder.binary(type,
                       [](uint32_t a, uint32_t b) { return as_bits(as_float(a) * as_float(b)); });
    } else if (decoder.opcode() == "fma") {
        decoder.ternary(type, [](uint32_t a, uint32_t b, uint32_t c) {
            return as_bits(std::fma(as_float(a), as_float(b), as_float(c)));
        });
    } else {
        return false;
    }
    return true;
}

Operation decode_extreme(Decoder& decoder) {
    const bool least = decoder.opcode() == "min", keeps_nan = decoder.take("NaN");
    const bool xors_signs = decoder.take("xorsign"), absolute = decoder.take("abs");
    const bool has_third = decoder.operand_count() == 4;
    return [=](double a, double b, double c) -> double {
        if (!has_third) c = b;
        if (keeps_nan && (std::isnan(a) || std::isnan(b) || std::isnan(c))) return NAN;
        const auto operand = [=](double x) { return absolute ? std::abs(x) : x; };
        const double result = extreme(least, extreme(least, operand(a), operand(b)), operand(c));
        return xors_signs && std::signbit(a) != std::signbit(b) ? -result : result;
    };
}

struct Arithmetic {
    size_t sources = 0;
    Operation operation;
};

Arithmetic choose(Decoder& decoder, const Real& real) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "add") return {2, [=](double a, double b, double) { return sum(real, a, b); }};
    if (opcode == "sub") return {2, [=](double a, double b, double) { return sum(real, a, -b); }};
    if (opcode == "mul") return {2, [](double a, double b, double) { return a * b; }};
    if (opcode == "div") return {2, [](double a, double b, double) { return a / b; }};
    if (opcode == "fma" || opcode == "mad") {
        return {3, [=](double a, double b, double c) {
                    return real.type.bits == 64 ? std::fma(a, b, c) : sum(real, a * b, c);
                }};
    }
    if (opcode == "min" || opcode == "max") {
        return {decoder.operand_count() == 4 ? 3U : 2U, decode_extreme(decoder)};
    }
    static const std::pair<std::string_view, double (*)(double)> functions[] = {
        {"abs", [](double a) { return std::abs(a); }},
        {"neg", [](double a) { return -a; }},
        {"rcp", [](double a) { return 1 / a; }},
        {"sqrt", [](double a) { return std::sqrt(a); }},
        {"rsqrt", [](double a) { return 1 / std::sqrt(a); }},
        {"sin", [](double a) { return std::sin(a); }},
        {"cos", [](double a) { return std::cos(a); }},
        {"lg2", [](double a) { return std::log2(a); }},
        {"ex2", [](double a) { return std::exp2(a); }},
        {"tanh", [](double a) { return std::tanh(a); }}};
    for (const auto& [name, function] : functions) {
        if (name == opcode) return {1, [f = function](double a, double, double) { return f(a); }};
    }
    decoder.refuse();
}

void decode_arithmetic(Decoder& decoder) {
    Real real{decoder.take("f32x2") ? Type{Type::ieee, 32, 2} : decoder.take_type()};
    real.rounding = decoder.take_rounding().value_or(Rounding::nearest_even);
    real.flushes = decoder.take("ftz");
    real.unit_range = decoder.take("sat");
    real.relu = decoder.take("relu");
    decoder.ignore({"approx", "full"});
    // In mixed precision, all sources but the last have a second type.
    const std::optional<Type> narrow = decoder.take_optional_type();
    if (!narrow && decode_plain_f32(decoder, real)) return;

    const Arithmetic arithmetic = choose(decoder, real);
    const Reg d = decoder.destination();
    std::array<Reg, 3> sources{};
    std::array<Real, 3> inputs{real, real, real};
    for (size_t i = 0; i < arithmetic.sources; ++i) {
        if (narrow && i + 1 < arithmetic.sources) inputs[i].type = *narrow;
        sources[i] = decoder.source(inputs[i].type);
    }
    decoder.emit([=](Warp& warp, Mask lanes) {
        const HostRounding rounding(real);
        for (int lane : Lanes{lanes}) {
            uint64_t result = 0;
            for (int shift = 0; shift < real.type.bits * real.type.count; shift += real.type.bits) {
                const auto read = [&](int i) {
                    return inputs[i].read(warp.in(sources[i])[lane] >> shift);
                };
                result |= real.write(arithmetic.operation(read(0), read(1), read(2))) << shift;
            }
            warp.out(d)[lane] = result;
        }
    });
}

void decode_testp(Decoder& decoder) {
    enum Test { finite, infinite, number, not_a_number, normal, subnormal };
    const Test test = Test(
        decoder.require({"finite", "infinite", "number", "notanumber", "normal", "subnormal"}));
    const Type type = decoder.take_type();
    decoder.unary(type, [=](uint64_t a) {
        const int kind = type.bits == 64 ? std::fpclassify(std::bit_cast<double>(a))
                                         : std::fpclassify(as_float(a));
        switch (test) {
            case finite:
                return kind != FP_NAN && kind != FP_INFINITE;
            case infinite:
                return kind == FP_INFINITE;
            case number:
                return kind != FP_NAN;
            case not_a_number:
                return kind == FP_NAN;
            case normal:
                return kind == FP_NORMAL || kind == FP_ZERO;
            default:
                return kind == FP_SUBNORMAL;
        }
    });
}

}  // namespace

bool decode_float(Decoder& decoder) {
    static const std::set<std::string_view> arithmetic = {
        "add", "sub", "mul",  "div",   "fma", "mad", "min", "max", "abs",
        "neg", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh"};
    if (decoder.opcode() == "testp") {
        decode_testp(decoder);
    } else if (decoder.opcode() == "copysign") {
        const Type type = decoder.take_type();
        const uint64_t magnitude = low_bits(type.bits - 1);
        decoder.binary(type,
                       [=](uint64_t a, uint64_t b) { return (a & ~magnitude) | (b & magnitude); });
    } else if (arithmetic.contains(decoder.opcode()) && decoder.is_floating()) {
        decode_arithmetic(decoder);
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
