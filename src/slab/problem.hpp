// A product with slabs, and the ways to divide it among blocks.
#pragma once

#include <compare>
#include <optional>

#include "tilewright/kernels/slab/product.hpp"

namespace tilewright::detail::slab {

inline constexpr int max_cluster = 8;

/// No extent is 0.
struct Problem {
    int64_t m, n, k;
    int pairing;
    int sm_count;
    int experts = 0;
    bool custom = false;  ///< for a user's epilogue: only the common tiles, and no workspace
    bool batch_invariant = false;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the 0 that <=> compares with
    auto operator<=>(const Problem&) const = default;
};

/// What becomes of tiles that do not fill a wave of blocks.
enum class Split {
    whole,    ///< nothing: blocks idle
    even,     ///< each is cut along K into the same number of parts
    stream,   ///< all blocks take equal runs of them
    cluster,  ///< every tile has a cluster of its own
};

/// How much of a product a block takes at a time.
struct TileExtents {
    int tokens, rows, depth;
};

/// With `resident` blocks on each SM. Empty if the problem has too many tiles or steps for the
/// kernels' 32-bit arithmetic.
std::optional<Schedule> make_schedule(const Problem& problem, TileExtents tile, int resident,
                                      Split split, int cluster_size = 0);

}  // namespace tilewright::detail::slab
