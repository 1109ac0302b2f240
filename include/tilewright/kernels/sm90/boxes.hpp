// What Hopper's two kernels share of their TMA boxes.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/layout/swizzle.hpp"

namespace tilewright::detail {

/// A warp's results leave through two such boxes in turn.
inline constexpr SharedLayout out_box = shared_tile(SwizzleMode::bytes128, Major::k, 16, {16, 64});
inline constexpr int warp_staging_bytes = 2 * out_box.bytes();

struct BoxParams {
    TensorMap y_map;
    bool stores_boxes;  ///< whether there is that map
    int x_box_rows;     ///< that TMA loads, which may be fewer than a box holds; see clear_box_ends
};

}  // namespace tilewright::detail
