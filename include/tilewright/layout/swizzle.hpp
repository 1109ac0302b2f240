// Swizzles, and the shared-memory tiles that TMA writes and that wgmma and tcgen05 read.
#pragma once

#include "tilewright/layout/at.hpp"
#include "tilewright/layout/tiling.hpp"

namespace tilewright {

/// XORs the `bits` bits at `base + shift` into those at `base`. With a negative shift, those at
/// `base` go into those at `base - shift`. It is its own inverse.
struct Swizzle {
    int bits = 0;
    int base = 0;
    int shift = 0;

    constexpr Swizzle() = default;
    TILEWRIGHT_CONSTEXPR Swizzle(int64_t b, int64_t m, int64_t s)
        : bits(int(b)), base(int(m)), shift(int(s)) {
        TILEWRIGHT_CHECK(b >= 0 && b <= 31 && m >= 0 && m <= 31 && s >= -31 && s <= 31 &&
                             b + m + (s < 0 ? -s : s) <= 31,
                         "a swizzle must keep to the low 31 bits, with bits and base from 0");
        TILEWRIGHT_CHECK(s >= b || -s >= b, "make a swizzle's |shift| at least its bits");
    }

    constexpr bool operator==(const Swizzle&) const = default;

    template <class Offset>
    TILEWRIGHT_FOLDED Offset operator()(Offset offset) const {
        const Offset mask = ((Offset(1) << bits) - 1) << base;
        return offset ^ (shift >= 0 ? (offset >> shift) & mask : (offset & mask) << -shift);
    }
};

/// The swizzles that the hardware knows, by the bytes in a row of the pattern.
enum class SwizzleMode { none = 16, bytes32 = 32, bytes64 = 64, bytes128 = 128 };

/// Which of an operand's modes is contiguous.
enum class Major { k, mn };

/// A tile in shared memory, whose base is aligned to `alignment()`.
struct SharedLayout {
    Layout layout;  ///< (M or N, K, stages...) to the offset in elements, before the swizzle
    int element_bits = 8;
    SwizzleMode mode = SwizzleMode::none;
    Major major = Major::k;

    constexpr bool operator==(const SharedLayout&) const = default;

    TILEWRIGHT_CONSTEXPR int64_t bytes() const {
        return ceil_div(detail::checked_product(cosize(layout), element_bits), 8);
    }

    /// The period of the swizzle, and never less than the 128 bytes that TMA asks for.
    TILEWRIGHT_CONSTEXPR int alignment() const { return 8 * int(mode); }
};

namespace detail {

/// The swizzle of byte addresses that a mode stands for.
TILEWRIGHT_CONSTEXPR Swizzle byte_swizzle(SwizzleMode mode) {
    int bits = 0;
    while (16 << bits < int(mode)) ++bits;
    return {bits, 4, 3};
}

/// The canonical block: 8 rows of the swizzle's width.
TILEWRIGHT_CONSTEXPR SharedLayout shared_atom(SwizzleMode mode, Major major, int element_bits) {
    TILEWRIGHT_CHECK(is_power_of_two(element_bits) && element_bits >= 4 && element_bits <= 64,
                     "elements in shared memory have 4, 8, 16, 32 or 64 bits; padded FP6 has 8");
    const int width = 8 * int(mode) / element_bits;
    return {major == Major::k ? Layout({8, width}, {width, 1}) : Layout({width, 8}, {1, width}),
            element_bits, mode, major};
}

template <SharedLayout tile, class... Index>
TILEWRIGHT_FOLDED uint32_t unswizzled_byte_at(Index... index) {
    constexpr int bits = tile.element_bits;
    const auto element = uint32_t(at<tile.layout>(index...));
    return bits >= 8 ? element * (bits / 8) : element * bits / 8;
}

}  // namespace detail

/// The canonical block repeated over `shape`, which is {M or N, K} or {M or N, K, stages}.
/// `order` is that of tile_to_shape.
TILEWRIGHT_CONSTEXPR SharedLayout shared_tile(SwizzleMode mode, Major major, int element_bits,
                                              const Tuple& shape, const Tuple& order = 0) {
    SharedLayout tile = detail::shared_atom(mode, major, element_bits);
    tile.layout = tile_to_shape(tile.layout, shape, order);
    return tile;
}

/// The offset from the tile's base of the byte that holds an element.
template <SharedLayout tile, class... Index>
TILEWRIGHT_FOLDED uint32_t byte_at(Index... index) {
    constexpr Swizzle swizzle = detail::byte_swizzle(tile.mode);
    return swizzle(detail::unswizzled_byte_at<tile>(index...));
}

}  // namespace tilewright
