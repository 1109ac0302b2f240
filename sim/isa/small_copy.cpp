// cp.async. A copy lands as late as it can: when its thread waits for it, or signals for it.
#include <cstring>

#include "isa/copies.hpp"

namespace tilewright::sim {
namespace {

void decode_issue(Decoder& decoder) {
    decoder.require({"ca", "cg"});
    const Address target = decoder.address(decoder.take_space());
    const Address source = decoder.address(decoder.take_space());
    const uint32_t size = decoder.immediate();
    if (size != 4 && size != 8 && size != 16) decoder.malformed("the size must be 4, 8 or 16");
    const bool has_policy = decoder.take_cache_hints();
    // The fourth operand is a number of bytes to read, or a predicate for reading none.
    Reg limit = decoder.linker.constant(size);
    bool is_predicate = false;
    if (decoder.operand_count() > 3U + has_policy) {
        const Linker::Symbol* symbol = decoder.linker.find(decoder.peek().text);
        is_predicate = symbol && symbol->bits == 1;
        limit = decoder.source();
    }
    if (has_policy) decoder.source();

    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const uint32_t value = warp.in(limit)[lane];
            const uint32_t read = !is_predicate ? value : value & 1 ? 0 : size;
            if (read > size) {
                warp.report(Fault::invalid_operation, lane,
                            format("it reads %u of %u bytes", read, size));
                continue;
            }
            const Place from = read ? locate(warp, lane, source, read, size) : Place{};
            const Place to = locate_shared(warp, lane, target, size, size);
            if (!to) continue;
            touch(warp, warp.accessor(lane_bit(lane), false), from, read);
            Accessor who = warp.accessor(lane_bit(lane), true);
            who.access.time = Access::in_flight;
            who.access.agent = Agent::copy;
            to.block->touch(who, to.offset, size);
            ThreadQueues& queues = warp.queues(lane);
            queues.small_copies.defer([=, &queues, write = who.access]() mutable {
                std::memset(to.data, 0, size);
                if (from) std::memcpy(to.data, from.data, read);
                // From here on it is as if the thread had stored the bytes itself.
                write.agent = Agent::thread;
                write.time = queues.small_copies_end;
                to.block->land(write, to.offset, size);
            });
        }
    });
}

void decode_arrival(Decoder& decoder) {
    decoder.require({"arrive"});
    decoder.take_type();
    const bool counts_itself = !decoder.take("noinc");
    const Address address = decoder.address(decoder.take_space());
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            Mbarrier* barrier =
                use_mbarrier(warp, lane_bit(lane), locate_shared(warp, lane, address, 8, 8));
            if (!barrier) continue;
            barrier->pending += counts_itself;
            pass_on_wait(warp, lane, *barrier);
            ThreadQueues& queues = warp.queues(lane);
            const auto arrive = [&queues, barrier, origin = warp.origin(lane),
                                 time = warp.clocks.tick(),
                                 count = queues.small_copies.deferred_so_far] {
                queues.small_copies_end = time;
                queues.small_copies.finish_first(count);
                barrier->gathered.advance(origin.thread, time);
                barrier->update(origin, 0, 1);
            };
            queues.last_arrival = warp.cluster.later(arrive, queues.last_arrival);
        }
    });
}

}  // namespace

void decode_small_copy(Decoder& decoder) {
    enum Form { issue = -1, commit, wait, wait_all, arrival };
    const Form form =
        Form(decoder.take_any({"commit_group", "wait_group", "wait_all", "mbarrier"}));
    if (form == issue) return decode_issue(decoder);
    if (form == arrival) return decode_arrival(decoder);
    const uint64_t pending = form == wait ? decoder.immediate() : 0;
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            ThreadQueues& queues = warp.queues(lane);
            queues.small_copies.committed += form != wait;
            queues.small_copies_end = warp.clocks.now();
            if (form != commit) queues.small_copies.finish(queues.small_copies.all_but(pending));
        }
    });
}

}  // namespace tilewright::sim
