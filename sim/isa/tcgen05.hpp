// What the files of tcgen05 instructions share.
#pragma once

#include "isa/matrix.hpp"

namespace tilewright::sim {

struct TensorAddress {
    int lane, column;

    explicit TensorAddress(uint64_t address)
        : lane(field(address, 16, 16)), column(field(address, 0, 16)) {}
};

/// 1 or 2, the same throughout a kernel.
int take_cta_group(Decoder& decoder);

/// The issuer's own block, or both blocks of its pair with the even one first. Empty after a
/// report if there is no pair.
std::vector<Block*> blocks_of_group(Warp& warp, int lane, int cta_group);

/// Reports, and returns false, unless the columns are allocated and start at a multiple of `step`.
bool check_columns(Warp& warp, int lane, Block& block, int first, int count, int step);

/// An access by a tcgen05 instruction. `Agent::copy` is for tensor memory.
Accessor tensor_accessor(Warp& warp, Mask lanes, bool writes, Agent agent, Queue& queue);

/// An access by the thread's queue of tcgen05.mma and tcgen05.cp, which run in order.
Accessor queued_accessor(Warp& warp, int lane, bool writes, Agent agent);

/// Reports a descriptor that is not valid.
SharedTile read_tcgen05_descriptor(Warp& warp, int lane, Reg reg);

void decode_tensor_transfer(Decoder& decoder, bool stores);
void decode_tensor_copy(Decoder& decoder);
void decode_tensor_mma(Decoder& decoder);

}  // namespace tilewright::sim
