// The planner's model of a call's time. bench/fit_planner.py fits its constants to measurements.
#pragma once

#include "sm90/plan.hpp"

namespace tilewright::detail::sm90 {

/// Times are in µs, and a share is of the mainloop's time.
struct Costs {
    double clock_ghz = 2.49;
    double decode_cycles = 32.6;    ///< per wgmma, besides a quarter of its tokens: FP4 to bf16,
    double widen_cycles = 42;       ///< other ways to 16 bits,
    double fold_cycles = 45.8;      ///< FP4 to FP8,
    double load_cycles = 44.8;      ///< or no decoding;
    double promote_cycles = 0.121;  ///< and for each token, to add up in fp32
    double upright_cycles = 46;     ///< in place of all those
    double latency_cycles = 8.97;   ///< more per wgmma, divided by the warpgroups that hide it
    double step = 0.113;            ///< each stage that a block waits for

    double power_ghz = 3.1;        ///< the tensor-core rate that the power limit allows,
    double fp8_power_ghz = 2.08;   ///< or with FP8 operands
    double decode_power = 19.3;    ///< in tensor-core cycles: to decode for one wgmma,
    double kilobyte_power = 9.11;  ///< to move a kilobyte from L2,
    double paired_x = 0.419;       ///< and the part of that for x, if a pair loads it

    double half_share = 0.0196;      ///< for a ring of half the depth,
    double wide_half_share = 0.136;  ///< or if weights have 8 bits or more
    double wide_twos_share = 0.121;  ///< the same with two blocks on an SM,
    double fed_twos_share = 0.115;   ///< or if those leave no room to quantize x
    double cluster_share = 0.0652;   ///< for each block of a cluster past the third
    double persistent_share = 0.0452;

    double start = 0.382;
    double twos_start = 0.323;
    double paired_start = 1.24;
    double cold_start = 0.497;      ///< when no SM has room for the next kernel to start loading,
    double fed_cold_start = 0.862;  ///< or beside the kernel that makes x an FP8 operand
    double feed = 2.27;             ///< that kernel,
    double half_feed = 2.51;        ///< whose blocks take the seats of the next product's
    double stage_per_mb = 35.5;     ///< to fill the first stage
    double extra_wave = 1.75;       ///< when clusters do not all fit at once

    double tile = 0.31;              ///< to start and store a tile,
    double tile_per_mb = 14.9;       ///< by the size of its sums
    double cluster_block = 0.0818;   ///< a sum in shared memory, for each block,
    double cluster_per_mb = 12.6;    ///< and by the size of the sums
    double workspace = 0.816;        ///< a sum through the workspace,
    double workspace_part = 0.105;   ///< for each part,
    double workspace_per_mb = 13.7;  ///< and by their size
    double uneven = 0.994;           ///< when runs cross tiles, so that blocks add up twice,
    double uneven_share = 0.0449;    ///< and no longer read the same x at the same time
};

inline constexpr Costs h100_costs;

/// The time of one call in a chain of such calls, with weights that are not in L2.
double estimate_us(const Problem& problem, const Plan& plan, const Costs& costs);

}  // namespace tilewright::detail::sm90
