// The planner's model of a call's time. bench/fit_planner.py fits its constants to an H200's.
#pragma once

#include "families/dequant.hpp"
#include "tilewright/kernels/sm90/dequant_tiles.hpp"

namespace tilewright::detail::sm90 {

/// How CTAs are put on the SMs. It is a Tiling's variant.
enum class Occupancy {
    one,
    two,
    half,    ///< one on each, and no SM without: the next call's CTAs load in the other halves
    paired,  ///< one on each, in clusters of two that share x
};
inline Occupancy occupancy_of(const Plan& plan) { return Occupancy(plan.tiling->variant); }

inline Tile tile_of(const Plan& plan) { return make_tile(plan.tiling->types, plan.tiling->shape); }

/// Times are in µs, and a share is of the mainloop's time.
struct Costs {
    double bytes_per_us = 6.06e6;  ///< above the real rate, for soft_max's rounding
    double clock_ghz = 2.46;
    double decode_cycles = 28.8;    ///< per wgmma, besides a quarter of its tokens: FP4 to bf16,
    double widen_cycles = 34;       ///< other ways to 16 bits,
    double fold_cycles = 32.3;      ///< FP4 to FP8,
    double load_cycles = 50.1;      ///< or no decoding;
    double promote_cycles = 0.172;  ///< and for each token, to add up in fp32
    double drain_cycles = 0.227;    ///< or to do so after folding
    double x_as_a_cycles = 55.2;    ///< in place of all those
    double latency_cycles = 8.36;   ///< more per wgmma, divided by the warpgroups that hide it
    double step = 0.0971;           ///< each stage that a CTA waits for

    double power_ghz = 3.43;      ///< the tensor-core rate that the power limit allows,
    double fp8_power_ghz = 2.74;  ///< or with FP8 operands
    double decode_power = 15.4;   ///< in tensor-core cycles: to decode for one wgmma,
    double kilobyte_power = 12;   ///< to move a kilobyte from L2,
    double paired_x = 0.45;       ///< and the part of that for x, if a pair loads it

    double half_share = 0.0318;       ///< for a ring of half the depth,
    double wide_half_share = 0.224;   ///< or if weights have 8 bits or more
    double wide_twos_share = 0.0781;  ///< the same with two CTAs on an SM
    double crowded_share = 0.14;      ///< if four warpgroups leave no room to quantize x
    double cluster_share = 0.0526;    ///< for each CTA of a cluster past the third
    double long_share = 0.00551;      ///< for stages twice as deep
    double sparse_share = -0.25;      ///< for 2:4 weights
    double halves_share = 0.0301;     ///< for promoting in halves,
    double second_share = 0.187;      ///< or with a second accumulator in a tile that wide
    double persistent_share = 0.0616;

    double start = 0.136;
    double twos_start = 0.158;
    double paired_start = 0.864;
    double cold_start = 1.19;      ///< when no SM has room for the next kernel to start loading,
    double fp8_cold_start = 1.1;   ///< or beside the kernel that makes x an FP8 operand
    double quantizer = 0.934;      ///< that kernel,
    double half_quantizer = 3.36;  ///< whose CTAs take the places of the next product's
    double stage_per_mb = 74.8;    ///< to fill the first stage
    double extra_wave = 2.29;      ///< when clusters do not all fit at once

    double tile = 0.111;             ///< to start and store a tile,
    double tile_per_mb = 13.1;       ///< by the size of its sums
    double cluster_block = 0.0521;   ///< a sum in shared memory, for each CTA,
    double cluster_per_mb = 19.4;    ///< and by the size of the sums
    double workspace = 0.833;        ///< a sum through the workspace,
    double workspace_part = 0.0627;  ///< for each part,
    double workspace_per_mb = 10.7;  ///< and by their size
    double uneven = 1.16;            ///< when runs cross tiles, so that CTAs add up twice,
    double uneven_share = 0.0407;    ///< and no longer read the same x at the same time
};

inline constexpr Costs fitted_costs;

double estimate_us(const Plan& plan, const Costs& costs);

}  // namespace tilewright::detail::sm90
