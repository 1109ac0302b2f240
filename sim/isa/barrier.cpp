// Warp, block and cluster barriers, and fences.
#include "isa/decoder.hpp"
#include "isa/tensor_map_edit.hpp"

namespace tilewright::sim {
namespace {

NamedBarrier* arrive(Warp& warp, Mask lanes, Reg id_row, std::optional<Reg> count_row) {
    const uint32_t id = warp.uniform(id_row, lanes);
    const uint32_t threads = count_row ? warp.uniform(*count_row, lanes) : 0;
    if (id >= warp.block.named_barriers.size() || threads % warp_size != 0) {
        warp.report(
            Fault::invalid_operation, first_lane(lanes),
            format("it names barrier %u and %u threads; barriers are 0 to 15, and the count "
                   "is a multiple of 32",
                   id, threads));
        return nullptr;
    }
    NamedBarrier& barrier = warp.block.named_barriers[id];
    const auto in_full = [&](int warps) { return warps ? warps : warp.cluster.launch.warps(); };
    if (barrier.arrived > 0 && in_full(barrier.expected) != in_full(threads / warp_size)) {
        warp.report(Fault::invalid_operation, first_lane(lanes),
                    format("other warps at barrier %u expect %d threads", id,
                           in_full(barrier.expected) * warp_size));
    }
    barrier.expected = threads / warp_size;
    ++barrier.arrived;
    warp.clocks.release(warp.live, barrier.gathered);
    return &barrier;
}

void decode_block_barrier(Decoder& decoder) {
    enum Form { sync, only_arrive, reduce };
    enum Vote { count, all, any };
    decoder.ignore({"cta", "aligned"});
    const Form form = Form(decoder.require({"sync", "arrive", "red"}));
    const Vote vote = form == reduce ? Vote(decoder.require({"popc", "and", "or"})) : count;
    decoder.take_optional_type();
    const Reg d = form == reduce ? decoder.destination() : Reg{};
    const Reg id = decoder.source();
    std::optional<Reg> threads;
    if (decoder.operand_count() == (form == reduce ? 4 : 2)) threads = decoder.source();
    const Reg ballot = form == reduce ? decoder.source(pred) : Reg{};

    decoder
        .emit_aligned([=](Warp& warp, Mask lanes) {
            NamedBarrier* barrier = arrive(warp, lanes, id, threads);
            if (!barrier) return;
            for (int lane : Lanes{form == reduce ? lanes : 0}) {
                ++barrier->voters;
                barrier->votes += warp.in(ballot)[lane] & 1;
            }
            if (form != only_arrive) {
                warp.awaited_barrier = barrier;
                barrier->waiting.push_back(&warp);
            }
            warp.block.settle(*barrier);
        })
        .meets_anywhere = form != reduce;
    if (form == only_arrive) return;

    decoder.emit([=](Warp& warp, Mask lanes) {
        if (warp.awaited_barrier) {
            return warp.wait([&warp] {
                const NamedBarrier& barrier = *warp.awaited_barrier;
                return format("barrier %td, which has %d of %d warps",
                              &barrier - warp.block.named_barriers.data(), barrier.arrived,
                              barrier.expected ? barrier.expected : warp.block.live_warps);
            });
        }
        const uint32_t votes = warp.barrier_votes;
        for (int lane : Lanes{form == reduce ? lanes : 0}) {
            warp.out(d)[lane] = vote == count ? votes
                                : vote == any ? votes > 0
                                              : votes == warp.barrier_voters;
        }
    });
}

void arrive_in_cluster(Warp& warp, Mask lanes, bool relaxed) {
    Cluster::Barrier& barrier = warp.cluster.barrier;
    for (int lane : Lanes{lanes}) {
        if (warp.cluster_phase_awaited[lane] > barrier.phase) {
            warp.report(Fault::invalid_operation, lane, "it arrives twice without waiting");
            continue;
        }
        warp.cluster_phase_awaited[lane] = barrier.phase + 1;
        ++barrier.arrived;
    }
    warp.clocks.release(lanes, barrier.executed);
    if (relaxed) {
        barrier.gathered.join(warp.clocks.at_last_fence());
    } else {
        warp.clocks.release(lanes, barrier.gathered);
    }
    warp.cluster.settle_barrier();
}

void wait_for_cluster(Warp& warp, Mask lanes) {
    const Cluster::Barrier& barrier = warp.cluster.barrier;
    for (int lane : Lanes{lanes}) {
        // A lane that has not arrived waits for a phase that cannot end without it.
        const uint32_t awaited = warp.cluster_phase_awaited[lane];
        if (awaited != 0 && awaited <= barrier.phase) continue;
        return warp.wait([&barrier] {
            return format("the cluster barrier, which has %d of %d threads", barrier.arrived,
                          barrier.live_threads);
        });
    }
    for (int lane : Lanes{lanes}) warp.cluster_phase_awaited[lane] = 0;
    warp.clocks.acquire(lanes, barrier.published);
    warp.block.outlived.join(barrier.passed);
}

void decode_cluster_barrier(Decoder& decoder) {
    const bool waits = decoder.require({"arrive", "wait"}), relaxed = decoder.take("relaxed");
    decoder.ignore({"release", "acquire"});
    if (decoder.take("aligned")) decoder.emit_aligned([](Warp&, Mask) {}).meets_anywhere = true;
    if (waits) {
        decoder.emit(wait_for_cluster);
    } else {
        decoder.emit([=](Warp& warp, Mask lanes) { arrive_in_cluster(warp, lanes, relaxed); });
    }
}

void decode_fence(Decoder& decoder) {
    const bool spans_gpu = decoder.take_any({"gpu", "gl", "sys"}) >= 0;
    decoder.ignore({"sc", "acq_rel", "acquire", "release", "cta", "cluster",
                    "sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
    if (!decoder.take("proxy")) {
        decoder.take("mbarrier_init");
        decoder.emit([=](Warp& warp, Mask lanes) { warp.fence(lanes, spans_gpu); });
        return;
    }
    if (decoder.take("tensormap::generic")) return decode_tensor_map_fence(decoder);
    // The other proxies are told apart only in shared memory.
    const bool is_async = decoder.require({"async", "async::generic", "alias"}) < 2;
    if (decoder.take_space() != Space::global && is_async) {
        decoder.emit([](Warp& warp, Mask lanes) { warp.clocks.fence_proxy(lanes); });
    }
}

}  // namespace

bool decode_barrier(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "fence" || opcode == "membar") {
        decode_fence(decoder);
    } else if (opcode != "bar" && opcode != "barrier") {
        return false;
    } else if (decoder.take("cluster")) {
        decode_cluster_barrier(decoder);
    } else if (decoder.take("warp")) {
        decoder.require({"sync"});
        const Reg members = decoder.source();
        Instruction& instruction = decoder.emit([](Warp&, Mask) {});
        instruction.gather = Gather::members;
        instruction.members = members;
        instruction.meets_anywhere = true;
    } else {
        decode_block_barrier(decoder);
    }
    return true;
}

}  // namespace tilewright::sim
