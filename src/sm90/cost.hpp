// The planner's model of a call's time. bench/fit_planner.py fits its constants to measurements.
#pragma once

#include "sm90/plan.hpp"

namespace tilewright::detail::sm90 {

/// Times are in µs.
struct Costs {
    double clock_ghz;
    double decode_cycles;     ///< per wgmma, besides a quarter of its tokens: FP4 to bf16,
    double widen_cycles;      ///< other ways to 16 bits,
    double fold_cycles;       ///< FP4 to FP8,
    double load_cycles;       ///< or no decoding;
    double promote_cycles;    ///< and for each token, to add up in fp32
    double latency_cycles;    ///< more per wgmma, divided by the warpgroups that hide it
    double step;              ///< each stage that a block waits for
    double power_ghz;         ///< the tensor-core rate that the power limit allows the whole chip
    double kilobyte_cycles;   ///< the power to move a kilobyte from L2, in tensor-core cycles
    double cold_start;        ///< when no SM has room for the next kernel to start loading
    double feed;              ///< or else, the kernel that makes x an FP8 operand
    double extra_wave;        ///< when clusters do not all fit at once
    double tile;              ///< to start and store a tile,
    double tile_per_mb;       ///< by the size of its sums
    double stage_per_mb;      ///< to fill the first stage
    double cluster_block;     ///< a sum in shared memory, for each block,
    double cluster_per_mb;    ///< and by the size of the sums
    double workspace;         ///< a sum through the workspace,
    double workspace_part;    ///< for each part,
    double workspace_per_mb;  ///< and by their size
    double uneven;            ///< when runs cross tiles, so that blocks add up twice,
    double uneven_share;      ///< and no longer read the same x at the same time
};

inline constexpr Costs h100_costs{2.1,   32.2, 41.6, 61.1,   61.2,  0.142, 24,    0.0175,
                                  1.94,  5.17, 1.46, 3.8,    0.972, 0.424, 20.4,  34.7,
                                  0.285, 3.78, 1.02, 0.0847, 17.2,  1.23,  0.0571};

/// The time of one call in a chain of such calls, with weights that are not in L2.
double estimate_us(const Problem& problem, const Plan& plan, const Costs& costs);

}  // namespace tilewright::detail::sm90
