// The arguments of the kernels that decode slabs.
#pragma once

#include "tilewright/kernels/dequant/operand_types.hpp"
#include "tilewright/kernels/operands/activations.hpp"
#include "tilewright/kernels/scheduler/params.hpp"
#include "tilewright/layout/partition.hpp"

namespace tilewright::detail::dequant {

struct DequantParams : GemmParams {
    Weights w;
    XTerms x_terms;
    Factors x_tile_scales;  ///< by (token, 128 of K), with tokens side by side; or none
};

/// Which thread of a warpgroup holds which element of a slab's product with so many tokens. The
/// MMA computes its transpose.
TILEWRIGHT_CONSTEXPR Partition slab_accumulators(int tokens) {
    const Layout columns = composition(Layout(slab_rows, tokens), weight_row_of_atom_row());
    const Layout c = wgmma_atom(tokens, DType::bf16, Storage::registers).c_layout();
    return {composition(make_layout(columns, Layout(tokens, 1)), c), tokens, slab_rows};
}

}  // namespace tilewright::detail::dequant
