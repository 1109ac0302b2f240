// What every part of the simulator uses: lane masks, bit fields, messages and seeded choices.
#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace tilewright::sim {

inline constexpr int warp_size = 32;

/// One bit for each lane of a warp.
using Mask = uint32_t;
inline constexpr Mask all_lanes = ~Mask{0};
constexpr Mask lane_bit(int lane) { return Mask{1} << lane; }
constexpr int first_lane(Mask mask) { return std::countr_zero(mask); }

/// `for (int lane : Lanes{mask})` visits the set bits in rising order.
struct Lanes {
    Mask rest;

    constexpr Lanes begin() const { return *this; }
    constexpr Lanes end() const { return {0}; }
    constexpr int operator*() const { return first_lane(rest); }
    constexpr void operator++() { rest &= rest - 1; }
    constexpr bool operator==(const Lanes&) const = default;
};

constexpr uint64_t low_bits(int count) {
    return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}
constexpr uint64_t field(uint64_t word, int first, int count) {
    return word >> first & low_bits(count);
}
constexpr uint64_t round_up(uint64_t value, uint64_t step) {
    return (value + step - 1) / step * step;
}

/// Memory that nothing has written holds this byte, so that relying on zeros shows.
inline constexpr uint8_t garbage_byte = 0xCB;

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

/// Text that is not valid PTX.
struct MalformedPtx : std::runtime_error {
    MalformedPtx(int line, const std::string& message)
        : std::runtime_error(format("malformed PTX, line %d: %s", line, message.c_str())) {}
};

/// Something that a GPU may do and the simulator does not model.
struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// The same choices for the same seed, with any standard library.
class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint32_t below(uint32_t bound) {
        state_ = state_ * 6364136223846793005U + 1442695040888963407U;
        return (state_ >> 32) * bound >> 32;
    }

private:
    uint64_t state_;
};

struct Dim3 {
    uint32_t x = 1, y = 1, z = 1;

    uint64_t count() const { return uint64_t{x} * y * z; }
    uint32_t operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
    /// The position of the index-th element, x fastest.
    Dim3 position(uint64_t index) const {
        return {uint32_t(index % x), uint32_t(index / x % y), uint32_t(index / x / y)};
    }
    std::string text() const { return format("(%u,%u,%u)", x, y, z); }
    bool operator==(const Dim3&) const = default;
};

}  // namespace tilewright::sim
