// Instructions that pass values between the lanes of a warp.
#include "isa/reduction.hpp"

namespace tilewright::sim {
namespace {

/// What one lane gets: a value and a predicate.
struct Result {
    uint64_t value;
    bool flag = false;
};

/// `exchange(warp, lane, peers)` may read any of the peers' registers; writes come afterwards.
void emit_exchange(Decoder& decoder, std::pair<Reg, Reg> d,
                   const std::function<Result(Warp&, int, Mask)>& exchange) {
    decoder.require({"sync"});
    const Reg members = decoder.source();
    Instruction& instruction = decoder.emit([=](Warp& warp, Mask lanes) {
        Result results[warp_size];
        for (int lane : Lanes{lanes}) {
            results[lane] = exchange(warp, lane, (warp.in(members)[lane] & lanes) | lane_bit(lane));
        }
        for (int lane : Lanes{lanes}) {
            warp.out(d.first)[lane] = results[lane].value;
            warp.out(d.second)[lane] = results[lane].flag;
        }
    });
    instruction.gather = Gather::members;
    instruction.members = members;
}

void decode_shuffle(Decoder& decoder) {
    enum Mode { up, down, butterfly, indexed };
    const Mode mode = Mode(decoder.require({"up", "down", "bfly", "idx"}));
    decoder.take_type();
    const auto d = decoder.destination_pair();
    const Reg a = decoder.source(), b = decoder.source(), c = decoder.source();
    emit_exchange(decoder, d, [=](Warp& warp, int lane, Mask peers) -> Result {
        const int amount = warp.in(b)[lane] % 32, segment = field(warp.in(c)[lane], 8, 5);
        const int bound = (lane & segment) | (warp.in(c)[lane] % 32 & ~segment);
        int from = mode == up          ? lane - amount
                   : mode == down      ? lane + amount
                   : mode == butterfly ? lane ^ amount
                                       : (lane & segment) | (amount & ~segment);
        const bool in_range = mode == up ? from >= bound : from <= bound;
        if (!in_range) from = lane;
        // A lane that takes no part has no defined value.
        return {peers & lane_bit(from) ? warp.in(a)[from] : garbage_byte * 0x01010101U, in_range};
    });
}

void decode_vote(Decoder& decoder) {
    enum Mode { all, any, uniform, ballot };
    const Mode mode = Mode(decoder.require({"all", "any", "uni", "ballot"}));
    decoder.take_type();
    const auto d = decoder.destination_pair();
    const Reg a = decoder.source(pred);
    emit_exchange(decoder, d, [=](Warp& warp, int, Mask peers) -> Result {
        Mask ayes = 0;
        for (int peer : Lanes{peers}) ayes |= (warp.in(a)[peer] & 1) << peer;
        if (mode == ballot) return {ayes};
        return {mode == any ? ayes != 0 : ayes == peers || (mode == uniform && ayes == 0)};
    });
}

void decode_match(Decoder& decoder) {
    const bool needs_all = decoder.require({"any", "all"});
    const Type type = decoder.take_integer_type();
    const auto d = decoder.destination_pair();
    const Reg a = decoder.source();
    emit_exchange(decoder, d, [=](Warp& warp, int lane, Mask peers) -> Result {
        Mask equal = 0;
        for (int peer : Lanes{peers}) {
            if (type.extend(warp.in(a)[peer] ^ warp.in(a)[lane]) == 0) equal |= lane_bit(peer);
        }
        return {needs_all && equal != peers ? 0 : equal, equal == peers};
    });
}

void decode_redux(Decoder& decoder) {
    const Reduction reduction{Reduction::take_operation(decoder), decoder.take_type()};
    const uint64_t kept = low_bits(decoder.take("abs") ? 31 : 32);
    const auto d = decoder.destination_pair();
    const Reg a = decoder.source(reduction.type);
    emit_exchange(decoder, d, [=](Warp& warp, int, Mask peers) -> Result {
        uint64_t value = warp.in(a)[first_lane(peers)] & kept;
        for (int peer : Lanes{peers & (peers - 1)})
            value = reduction.apply(value, warp.in(a)[peer] & kept);
        return {value};
    });
}

}  // namespace

bool decode_warp_exchange(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "shfl") {
        decode_shuffle(decoder);
    } else if (opcode == "vote") {
        decode_vote(decoder);
    } else if (opcode == "match") {
        decode_match(decoder);
    } else if (opcode == "redux") {
        decode_redux(decoder);
    } else if (opcode == "elect") {
        emit_exchange(decoder, decoder.destination_pair(), [](Warp&, int lane, Mask peers) {
            return Result{uint64_t(first_lane(peers)), lane == first_lane(peers)};
        });
    } else if (opcode == "activemask") {
        decoder.take_type();
        decoder.emit([d = decoder.destination()](Warp& warp, Mask lanes) {
            for (int lane : Lanes{lanes}) warp.out(d)[lane] = lanes;
        });
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
