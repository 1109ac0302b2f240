// What the asynchronous instructions that write shared memory have in common.
#pragma once

#include "isa/reduction.hpp"
#include "machine/tensor_map.hpp"

namespace tilewright::sim {

/// Bytes on their way to shared memory.
struct Delivery {
    Agent agent = Agent::async_proxy;
    std::optional<Reduction> reduction = {};
    std::vector<TensorMap::Piece> pieces = {};
    /// If there is one, a piece's `global` is an offset in it.
    std::vector<uint8_t> snapshot = {};
    uint16_t fill = 0;  // for bytes outside the tensor
    bool rounds_to_tf32 = false;
    /// Where the snapshot came from, if from shared memory, which is in use until the landing.
    Place source = {};
};

/// The bytes land at a seeded later moment, and then complete on the mbarrier at `signal`, which
/// must be in the same aligned group of `cta_group` blocks as `target`.
void deliver(Warp& warp, int lane, Delivery delivery, Block& target, const Place& signal,
             int cta_group);

/// Finds an mbarrier, and checks that its initialization is ordered before these lanes.
Mbarrier* use_mbarrier(Warp& warp, Mask lanes, const Place& place);

/// Whoever sees a copy end comes after the griddepcontrol.wait that its issuer came after.
void pass_on_wait(Warp& warp, int lane, Mbarrier& barrier);

/// The blocks that a multicast mask selects.
std::vector<Block*> select_blocks(Warp& warp, int lane, uint16_t mask);

void decode_small_copy(Decoder& decoder);
void decode_bulk_copy(Decoder& decoder, bool reduces);
void decode_cluster_launch_control(Decoder& decoder);

}  // namespace tilewright::sim
