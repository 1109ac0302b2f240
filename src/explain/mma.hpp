// Explains an atom or a tiled MMA over a block's tile.
#pragma once

#include "explain/grid.hpp"
#include "tilewright/atom/tiled_mma.hpp"

namespace tilewright::explaining {

class MmaStory {
public:
    /// Throws, with the numbers, unless the tile and the thread fit the tiled MMA.
    MmaStory(const TiledMma& mma, Mnk tile, int64_t thread);

    /// A, B and C, and the scales if the atom has them.
    std::vector<detail::MmaOperand> operands() const;

    /// The thread's elements in value order.
    std::vector<RowColumn> held(detail::MmaOperand operand) const;

    Report report() const;

private:
    std::string atom_lines() const;
    std::string tiling_lines() const;
    std::string permutation_line(int axis) const;
    std::string holdings(int thread) const;
    std::string tensor_memory_lines() const;
    Grid picture(detail::MmaOperand operand) const;
    bool runs_on_blocks() const;

    TiledMma mma_;
    Mnk tile_;
    int thread_;
};

}  // namespace tilewright::explaining
