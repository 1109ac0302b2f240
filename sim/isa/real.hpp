// Floating-point register values as doubles, with an instruction's rounding and clamping.
#pragma once

#include <cfenv>
#include <cmath>

#include "numeric/float_format.hpp"
#include "ptx/syntax.hpp"

namespace tilewright::sim {

struct Real {
    Type type;
    Rounding rounding = Rounding::nearest_even;
    bool flushes = false;     // .ftz
    bool unit_range = false;  // .sat
    bool relu = false;

    const FloatFormat& format() const {
        return type.bits == 32 ? f32_format : type.kind == Type::bfloat ? bf16_format : f16_format;
    }

    double read(uint64_t bits) const {
        if (type.bits == 64) return std::bit_cast<double>(bits);
        return format().decode(flushes ? format().flush(bits) : bits);
    }

    uint64_t write(double value) const {
        if (unit_range) value = value > 1 ? 1 : value > 0 ? value : 0;
        if (relu && value <= 0) value = 0;
        if (type.bits == 64) return std::bit_cast<uint64_t>(value);
        const uint32_t code = format().encode(value, rounding);
        return flushes ? format().flush(code) : code;
    }
};

/// A double has no spare bits to round from, so the host rounds f64 results while this lives.
class HostRounding {
public:
    explicit HostRounding(const Real& result)
        : changed_(result.type.bits == 64 && result.rounding != Rounding::nearest_even) {
        constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST};
        if (changed_) std::fesetround(modes[int(result.rounding)]);
    }
    ~HostRounding() {
        if (changed_) std::fesetround(FE_TONEAREST);
    }
    HostRounding(const HostRounding&) = delete;

private:
    bool changed_;
};

/// The lesser or greater of two values: a number beats a NaN, and -0 is less than +0.
inline double extreme(bool least, double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
    return (a < b || (a == b && std::signbit(a))) == least ? a : b;
}

}  // namespace tilewright::sim
