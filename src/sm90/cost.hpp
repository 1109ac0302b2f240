// The planner's model of a call's time. bench/fit_planner.py fits its constants to an H200's.
#pragma once

#include "sm90/plan.hpp"

namespace tilewright::detail::sm90 {

/// Times are in µs, and a share is of the mainloop's time.
struct Costs {
    double bytes_per_us = 4.8e6;  ///< above the real rate, for soft_max's rounding
    double clock_ghz = 2.91;
    double decode_cycles = 33.7;    ///< per wgmma, besides a quarter of its tokens: FP4 to bf16,
    double widen_cycles = 47.6;     ///< other ways to 16 bits,
    double fold_cycles = 41.1;      ///< FP4 to FP8,
    double load_cycles = 52.5;      ///< or no decoding;
    double promote_cycles = 0.148;  ///< and for each token, to add up in fp32
    double drain_cycles = 0.1;      ///< or to do so after folding
    double upright_cycles = 69.5;   ///< in place of all those
    double latency_cycles = 4;      ///< more per wgmma, divided by the warpgroups that hide it
    double step = 0.14;             ///< each stage that a block waits for

    double power_ghz = 2.75;       ///< the tensor-core rate that the power limit allows,
    double fp8_power_ghz = 2.09;   ///< or with FP8 operands
    double decode_power = 11.8;    ///< in tensor-core cycles: to decode for one wgmma,
    double kilobyte_power = 10.9;  ///< to move a kilobyte from L2,
    double paired_x = 0.392;       ///< and the part of that for x, if a pair loads it

    double half_share = 0.0299;       ///< for a ring of half the depth,
    double wide_half_share = 0.148;   ///< or if weights have 8 bits or more
    double wide_twos_share = 0.0385;  ///< the same with two blocks on an SM
    double crowded_share = 0.137;     ///< if four warpgroups leave no room to quantize x
    double cluster_share = 0.0324;    ///< for each block of a cluster past the third
    double long_share = 0.01;         ///< for stages twice as deep
    double halves_share = 0.05;       ///< for promoting in halves,
    double second_share = 0.1;        ///< or with a second accumulator in a tile that wide
    double persistent_share = 0.0401;

    double start = 0.246;
    double twos_start = 0.317;
    double paired_start = 1.86;
    double cold_start = 1.11;       ///< when no SM has room for the next kernel to start loading,
    double fed_cold_start = 0.685;  ///< or beside the kernel that makes x an FP8 operand
    double feed = 1.7;              ///< that kernel,
    double half_feed = 3.12;        ///< whose blocks take the seats of the next product's
    double stage_per_mb = 43.2;     ///< to fill the first stage
    double extra_wave = 1.85;       ///< when clusters do not all fit at once

    double tile = 0.177;             ///< to start and store a tile,
    double tile_per_mb = 12.6;       ///< by the size of its sums
    double cluster_block = 0.199;    ///< a sum in shared memory, for each block,
    double cluster_per_mb = 12.2;    ///< and by the size of the sums
    double workspace = 0.857;        ///< a sum through the workspace,
    double workspace_part = 0.0611;  ///< for each part,
    double workspace_per_mb = 13.8;  ///< and by their size
    double uneven = 1.37;            ///< when runs cross tiles, so that blocks add up twice,
    double uneven_share = 0.034;     ///< and no longer read the same x at the same time
};

inline constexpr Costs fitted_costs;

/// The time of one call in a chain of such calls, with weights that are not in L2.
double estimate_us(const Problem& problem, const Plan& plan, const Costs& costs);

}  // namespace tilewright::detail::sm90
