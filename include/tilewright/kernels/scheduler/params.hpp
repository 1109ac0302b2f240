// The arguments that every family's kernel has. It computes x w^T for x [m, k] and w [n, k].
#pragma once

#include "tilewright/kernels/epilogue/epilogue.hpp"
#include "tilewright/kernels/scheduler/experts.hpp"
#include "tilewright/kernels/scheduler/schedule.hpp"

namespace tilewright::detail {

struct GemmParams {
    int m, n;
    /// Its blocks are clusters where CTAs share a tile's operands, and its row tiles are those of
    /// each matrix of a batch in turn. With experts, its token tiles are an upper bound.
    Schedule schedule;
    int matrix_row_tiles;
    Experts experts;
    void* workspace;  ///< for StreamKReduce

    OperandScales x_scales, w_scales;
    Epilogue epilogue;
    /// The neighbours in y that one aligned store can hold: 1, 2 or 4. `short_run` is the same if
    /// the epilogue has store.cuh's short way, and else 0.
    int y_run, short_run;
};

/// A kernel's second argument, in place of the function that `linear_with` gives it.
struct StoreToY {};

/// Where a tile lies. Its tokens start at `token`, and those in [begin, end) are its own; others
/// are multiplied and dropped.
struct Place {
    int token, begin, end;
    uint32_t group;
    int row = 0;  ///< the first of w, which is a column of y
    int token_tile = 0;

    /// The part of the tile that starts so many tokens and rows into it.
    TILEWRIGHT_HOST_DEVICE Place from(int tokens, int rows) const {
        return {token + tokens, begin, end, group, row + rows, token_tile};
    }
};

}  // namespace tilewright::detail
