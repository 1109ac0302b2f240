// Cluster launch control. The opaque reply is four words: a block's x, y and z, and success.
#include <cstring>

#include "isa/copies.hpp"

namespace tilewright::sim {
namespace {

Delivery make_reply(Warp& warp, uint32_t offset) {
    Grid& grid = warp.cluster.grid;
    // On a GPU other clusters compete for the work. Failing at times leaves them some here too.
    const std::optional<uint64_t> cancelled =
        grid.random.below(4) ? grid.take_cluster() : std::nullopt;
    const Dim3 first = cancelled ? grid.launch.block_index(*cancelled, 0) : Dim3{~0U, ~0U, ~0U};
    const uint32_t words[] = {first.x, first.y, first.z, cancelled.has_value()};
    Delivery reply{.pieces = {{0, offset, 16, 16}}, .snapshot = std::vector<uint8_t>(16)};
    std::memcpy(reply.snapshot.data(), words, 16);
    return reply;
}

void decode_try_cancel(Decoder& decoder) {
    decoder.ignore({"async", "mbarrier::complete_tx::bytes", "b128"});
    const bool multicasts = decoder.take("multicast::cluster::all");
    const Space space = decoder.take_space();
    const Address reply = decoder.address(space), signal = decoder.address(space);
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            if (warp.block.saw_cancel_fail) {
                warp.report(Fault::invalid_operation, lane,
                            "its block has already seen a request fail");
            }
            const Place place = locate_shared(warp, lane, reply, 16, 16);
            const Place barrier = locate_shared(warp, lane, signal, 8, 8);
            if (!place || !barrier) continue;
            const Delivery delivery = make_reply(warp, place.offset);
            const uint16_t ranks =
                multicasts ? low_bits(warp.cluster.blocks.size()) : 1 << warp.block.rank;
            for (Block* block : select_blocks(warp, lane, ranks)) {
                deliver(warp, lane, delivery, *block, barrier.in(*block), 1);
            }
        }
    });
}

void decode_query(Decoder& decoder) {
    const int word = decoder.require({"get_first_ctaid::x", "get_first_ctaid::y",
                                      "get_first_ctaid::z", "is_canceled", "get_first_ctaid"});
    const int first = word % 4, count = word == 4 ? 4 : 1;
    decoder.ignore({"pred", "v4", "b32", "b128"});
    const std::vector<Reg> d = decoder.destinations(count);
    const std::vector<Reg> reply = decoder.sources(1, {Type::untyped, 128});
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            for (int i = first; i < first + count; ++i) {
                warp.out(d[i - first])[lane] = warp.in(reply[i / 2])[lane] >> 32 * (i % 2);
            }
            if (first == 3 && !warp.in(d[0])[lane]) warp.block.saw_cancel_fail = true;
        }
    });
}

}  // namespace

void decode_cluster_launch_control(Decoder& decoder) {
    decoder.require_target(decoder.linker.module.target.capability >= 100, "sm_100 or later");
    if (decoder.require({"query_cancel", "try_cancel"})) return decode_try_cancel(decoder);
    decode_query(decoder);
}

}  // namespace tilewright::sim
