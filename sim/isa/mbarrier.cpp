// mbarrier instructions. The state that an arrival returns is the phase that it arrived in.
#include "isa/copies.hpp"

namespace tilewright::sim {
namespace {

constexpr uint32_t max_count = (1 << 20) - 1;

void decode_init(Decoder& decoder, const Address& address) {
    const Reg count = decoder.source();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Place place = locate_shared(warp, lane, address, 8, 8);
            const uint32_t arrivals = warp.in(count)[lane];
            if (arrivals < 1 || arrivals > max_count) {
                warp.report(Fault::invalid_operation, lane,
                            format("its count must be 1 to %u, not %u", max_count, arrivals));
            }
            if (!place) continue;
            Mbarrier& barrier = place.block->mbarriers[place.offset];
            Accessor who = warp.accessor(lane_bit(lane), true);
            who.same_value = barrier.valid && barrier.phase == 0 && barrier.expected == arrivals;
            place.block->touch(who, place.offset, 8);
            if (barrier.slot < 0) barrier.slot = warp.cluster.new_slots(1);
            barrier = {place.block, place.offset, barrier.slot, true, 0, arrivals, arrivals,
                       0,           barrier.time, {},           {}};
            warp.cluster.progress();
        }
    });
}

/// Calls `action(barrier, lanes)` for each set of lanes that name the same mbarrier.
template <class Action>
void for_each_barrier(Warp& warp, Mask rest, const Address& address, bool recorded, Action action) {
    while (rest) {
        const int first = first_lane(rest);
        Mask lanes = 0;
        for (int lane : Lanes{rest & warp.clocks.view(first).lanes}) {
            if (uint32_t(address.value(warp, lane) ^ address.value(warp, first)) == 0)
                lanes |= lane_bit(lane);
        }
        rest &= ~lanes;
        const Place place = locate_shared(warp, first, address, 8, 8);
        Mbarrier* barrier =
            recorded ? use_mbarrier(warp, lanes, place) : find_mbarrier(warp, first, place);
        action(barrier, lanes);
    }
}

void decode_arrive(Decoder& decoder, Space space, bool drops, bool relaxed) {
    const bool expects = decoder.take("expect_tx");
    decoder.take("noComplete");
    const Reg state = decoder.destination();
    const Address address = decoder.address(space);
    const Reg amount = decoder.has_next() ? decoder.source() : decoder.linker.constant(1);
    decoder.emit([=](Warp& warp, Mask active) {
        // A relaxed arrival publishes nothing, so it is not held against a block that then exits.
        for_each_barrier(warp, active, address, !relaxed, [&](Mbarrier* barrier, Mask lanes) {
            if (!barrier) return;
            if (relaxed) {
                barrier->gathered.join(warp.clocks.at_last_fence());
            } else {
                warp.clocks.release(lanes, barrier->gathered);
            }
            for (int lane : Lanes{lanes}) {
                const uint32_t value = warp.in(amount)[lane], arrivals = expects ? 1 : value;
                warp.out(state)[lane] = barrier->phase;
                if (drops) barrier->expected -= arrivals;
                barrier->update(warp.origin(lane), expects ? value : 0, arrivals);
            }
        });
    });
}

void decode_wait(Decoder& decoder, Space space, bool relaxed) {
    decoder.take("parity");
    const Reg done = decoder.destination();
    const Address address = decoder.address(space);
    const Reg phase = decoder.source();
    if (decoder.has_next()) decoder.source();  // how long it may sleep
    decoder.emit([=](Warp& warp, Mask active) {
        for_each_barrier(warp, active, address, true, [&](const Mbarrier* barrier, Mask lanes) {
            Mask passed = 0;
            for (int lane : Lanes{lanes}) {
                const bool is_over = barrier && (barrier->phase ^ warp.in(phase)[lane]) & 1;
                warp.out(done)[lane] = is_over;
                if (is_over) passed |= lane_bit(lane);
            }
            if (passed && relaxed) warp.clocks.acquire_relaxed(barrier->published);
            if (passed && !relaxed) warp.clocks.acquire(passed, barrier->published);
            if (passed == lanes) return;
            warp.poll(reinterpret_cast<uint64_t>(barrier), Warp::Polling::shared, [barrier] {
                return barrier ? barrier->describe() : "an mbarrier that does not exist";
            });
        });
    });
}

}  // namespace

Mbarrier* use_mbarrier(Warp& warp, Mask lanes, const Place& place) {
    Mbarrier* barrier = find_mbarrier(warp, first_lane(lanes), place);
    if (!barrier) return nullptr;
    Accessor who = warp.accessor(lanes, false);
    who.access.atomic = true;
    place.block->touch(who, place.offset, 8);
    return barrier;
}

bool decode_mbarrier(Decoder& decoder) {
    if (decoder.opcode() != "mbarrier") return false;
    enum Form { init, inval, arrive, arrive_drop, test_wait, try_wait, expect_tx, complete_tx };
    const Form form = Form(decoder.require({"init", "inval", "arrive", "arrive_drop", "test_wait",
                                            "try_wait", "expect_tx", "complete_tx"}));
    const Space space = decoder.take_space();
    const bool relaxed = decoder.take("relaxed");
    decoder.ignore({"b64", "acquire", "release", "cta", "cluster"});
    if (form == init) {
        decode_init(decoder, decoder.address(space));
    } else if (form == arrive || form == arrive_drop) {
        decode_arrive(decoder, space, form == arrive_drop, relaxed);
    } else if (form == test_wait || form == try_wait) {
        decode_wait(decoder, space, relaxed);
    } else {
        const Address address = decoder.address(space);
        const Reg amount = form == inval ? Reg{} : decoder.source();
        decoder.emit([=](Warp& warp, Mask active) {
            for_each_barrier(warp, active, address, false, [&](Mbarrier* barrier, Mask lanes) {
                if (barrier && form == inval) barrier->valid = false;
                if (!barrier || form == inval) return;
                for (int lane : Lanes{lanes}) {
                    const int64_t bytes = uint32_t(warp.in(amount)[lane]);
                    barrier->update(warp.origin(lane), form == expect_tx ? bytes : -bytes, 0);
                }
            });
        });
    }
    return true;
}

}  // namespace tilewright::sim
