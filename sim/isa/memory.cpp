// Loads, stores and atomics, and the ordering that they carry between threads.
#include <cstring>

#include "isa/copies.hpp"
#include "isa/reduction.hpp"

namespace tilewright::sim {
namespace {

struct Ordering {
    bool strong = false, acquires = false, releases = false, spans_gpu = false;

    Ordering(Decoder& decoder, bool is_atomic) {
        enum { weak, relaxed, is_volatile, acquire, release, both };
        const int order =
            decoder.take_any({"weak", "relaxed", "volatile", "acquire", "release", "acq_rel"});
        strong = is_atomic || order > weak;
        acquires = order == acquire || order == both;
        releases = order == release || order == both;
        spans_gpu = decoder.take_any({"cta", "cluster"}) < 0;
        decoder.ignore({"gpu", "sys", "mmio"});
    }

    void touch(Warp& warp, Mask lanes, const Place& place, int size, bool writes,
               bool same_value = false) const {
        if (!place.block && !place.is_global()) return;
        Accessor who = warp.accessor(lanes, writes);
        who.access.atomic = strong;
        who.same_value = same_value;
        sim::touch(warp, who, place, size);
    }

    void after_read(Warp& warp, Mask lanes, const Place& place) const {
        if (spans_gpu && place.is_global()) {
            const auto seen = warp.cluster.grid.order.read(place.data, warp.cluster.index);
            if (seen.count && acquires) warp.acquire(lanes, seen);
            if (seen.count && !acquires) warp.sightings[seen.flag] = seen.count;
        }
        const auto flag = warp.cluster.flags.find(place.data);
        if (flag == warp.cluster.flags.end()) return;
        if (acquires) return warp.clocks.acquire(lanes, flag->second);
        warp.clocks.acquire_relaxed(flag->second);
    }

    void after_write(Warp& warp, int lane, const Place& place) const {
        if (releases) {
            warp.clocks.release(lane_bit(lane), warp.cluster.flags[place.data]);
        } else if (!warp.clocks.at_last_fence().empty()) {
            warp.cluster.flags[place.data].join(warp.clocks.at_last_fence());
        }
        if (!spans_gpu || !place.is_global()) return;
        std::shared_ptr<Clock> known = releases ? std::make_shared<Clock>() : warp.at_gpu_fence;
        if (releases) warp.clocks.release(lane_bit(lane), *known);
        if (known)
            warp.cluster.grid.order.release(place.data, warp.cluster.index, std::move(known));
    }
};

void poll(Warp& warp, const Place& place) {
    if (!place || place.space == Space::local) return;
    const auto address = reinterpret_cast<uint64_t>(place.data);
    if (place.block) {
        const uint32_t shared = place.block->address_of(place.offset);
        return warp.poll(address, Warp::Polling::shared,
                         [shared] { return format("shared address 0x%x to change", shared); });
    }
    warp.poll(address, Warp::Polling::global, [&warp, address] {
        return "a change at " + warp.cluster.launch.memory.describe(address);
    });
}

template <class Word>
uint64_t load_word(const uint8_t* data) {
    Word word;
    std::memcpy(&word, data, sizeof word);
    return word;
}

uint64_t load(const uint8_t* data, int bytes) {
    if (bytes == 4) return load_word<uint32_t>(data);
    if (bytes == 8) return load_word<uint64_t>(data);
    return bytes == 2 ? load_word<uint16_t>(data) : *data;
}

/// The shape of the data that one lane moves.
struct Transfer {
    Type type;
    int count, row_bytes, size;

    explicit Transfer(Decoder& decoder)
        : type(decoder.take_type(128)),
          count(decoder.take_vector_length()),
          row_bytes(std::min(type.bytes(), 8)),
          size(count * type.bytes()) {
        if (size == 0 || size > 32) decoder.refuse();
    }

    void gather(const Warp& warp, int lane, const std::vector<Reg>& rows, uint8_t* bytes) const {
        for (const Reg row : rows) {
            std::memcpy(bytes, &warp.in(row)[lane], sizeof(uint64_t));
            bytes += row_bytes;
        }
    }
};

/// Room for the largest transfer, and for `gather` to overshoot.
using Bytes = std::array<uint8_t, 40>;
constexpr Bytes nothing{};

/// Lanes that read the same bytes are looked up and checked as one. Returns the first lane of
/// each group, at which `groups` then has the group.
Mask group_by_address(const Warp& warp, Mask lanes, const Address& address, Mask* groups) {
    const uint64_t* bases = warp.in(address.base);
    const int first = first_lane(lanes);
    const Space space = address.space == Space::generic ? space_of(bases[first]) : address.space;
    const bool is_private =
        space == Space::local || (space == Space::param && space_of(bases[first]) != space);
    const Mask peers = is_private ? 0 : warp.clocks.view(first).lanes;
    std::array<uint8_t, 256> leader_by_hash;
    leader_by_hash.fill(first);
    Mask leaders = 0;
    for (int lane : Lanes{lanes}) {
        uint8_t& leader = leader_by_hash[uint8_t(bases[lane] >> 1 ^ bases[lane] >> 9)];
        groups[lane] = 0;
        const bool may_share = peers & lane_bit(lane) && peers & lane_bit(leader) &&
                               (bases[lane] ^ bases[first]) >> 56 == 0;
        if (!may_share || bases[lane] != bases[leader]) leader = lane;
        groups[leader] |= lane_bit(lane);
        leaders |= lane_bit(leader);
    }
    return leaders;
}

void decode_load(Decoder& decoder) {
    const Ordering ordering(decoder, false);
    const Space space = decoder.take_space();
    const Transfer transfer(decoder);
    decoder.ignore({"nc", "ca", "cg", "cs", "lu", "cv"});
    const std::vector<Reg> d = decoder.destinations(transfer.count, transfer.type);
    const Address address = decoder.address(space);
    if (decoder.take_cache_hints()) decoder.source();
    const Type element{transfer.type.kind, uint8_t(8 * transfer.row_bytes)};
    decoder.emit([=](Warp& warp, Mask lanes) {
        Mask groups[warp_size];
        const Mask leaders = group_by_address(warp, lanes, address, groups);
        for (int leader : Lanes{leaders}) {
            const Place place = locate(warp, leader, address, transfer.size, transfer.size);
            ordering.touch(warp, groups[leader], place, transfer.size, false);
            if (ordering.strong) ordering.after_read(warp, groups[leader], place);
            if (ordering.strong && leader == first_lane(leaders)) poll(warp, place);
            const uint8_t* data = place ? place.data : nothing.data();
            for (const Reg row : d) {
                const uint64_t value = element.extend(load(data, transfer.row_bytes));
                uint64_t* out = warp.out(row);
                for (int lane : Lanes{groups[leader]}) out[lane] = value;
                data += transfer.row_bytes;
            }
        }
    });
}

void decode_store(Decoder& decoder) {
    const Ordering ordering(decoder, false);
    const Address address = decoder.address(decoder.take_space());
    const Transfer transfer(decoder);
    decoder.ignore({"wb", "cg", "cs", "wt"});
    const std::vector<Reg> values = decoder.sources(transfer.count, transfer.type);
    if (decoder.take_cache_hints()) decoder.source();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Place place = locate(warp, lane, address, transfer.size, transfer.size);
            if (!place) continue;
            Bytes bytes;
            transfer.gather(warp, lane, values, bytes.data());
            const bool same_value = std::memcmp(place.data, bytes.data(), transfer.size) == 0;
            ordering.touch(warp, lane_bit(lane), place, transfer.size, true, same_value);
            std::memcpy(place.data, bytes.data(), transfer.size);
            if (ordering.strong) ordering.after_write(warp, lane, place);
            if (!same_value && place.space != Space::local) warp.cluster.progress();
        }
    });
}

void decode_atomic(Decoder& decoder) {
    const Ordering ordering(decoder, true);
    const Space space = decoder.take_space();
    const Transfer transfer(decoder);
    const Reduction reduction{Reduction::take_operation(decoder), transfer.type};
    if (transfer.type.bits > 64) decoder.refuse();
    const bool returns = decoder.opcode() == "atom";
    const auto d =
        returns ? decoder.destinations(transfer.count) : std::vector<Reg>(transfer.count);
    const Address address = decoder.address(space);
    const std::vector<Reg> b = decoder.sources(transfer.count, transfer.type);
    const Reg c = reduction.operation == Reduction::compare_and_swap ? decoder.source() : Reg{};
    if (decoder.take_cache_hints()) decoder.source();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const Place place = locate(warp, lane, address, transfer.size, transfer.size);
            if (!place) continue;
            // Only shared memory is checked for reads of what nothing has written.
            if (place.block) ordering.touch(warp, lane_bit(lane), place, transfer.size, false);
            ordering.touch(warp, lane_bit(lane), place, transfer.size, true);
            if (returns) ordering.after_read(warp, lane_bit(lane), place);
            ordering.after_write(warp, lane, place);
            for (int i = 0; i < transfer.count; ++i) {
                uint8_t* data = place.data + i * transfer.row_bytes;
                const uint64_t old = load(data, transfer.row_bytes);
                const uint64_t result =
                    reduction.apply(old, warp.in(b[i])[lane], warp.in(c)[lane], !place.block);
                std::memcpy(data, &result, transfer.row_bytes);
                if (load(data, transfer.row_bytes) != old) warp.cluster.progress();
                warp.out(d[i])[lane] = old;
            }
            if (returns && lane == first_lane(lanes)) poll(warp, place);
        }
    });
}

/// st.async and red.async, which signal an mbarrier of the block that they write to.
void decode_async_store(Decoder& decoder) {
    decoder.ignore({"weak", "relaxed", "cluster"});
    decoder.require({"mbarrier::complete_tx::bytes"});
    const Space space = decoder.take_space();
    const Transfer transfer(decoder);
    std::optional<Reduction> reduction;
    if (decoder.opcode() == "red") reduction = {Reduction::take_operation(decoder), transfer.type};
    const Address address = decoder.address(space);
    const std::vector<Reg> values = decoder.sources(transfer.count, transfer.type);
    const Address barrier = decoder.address(space);
    decoder.emit([=](Warp& warp, Mask lanes) {
        // Measured on an H100: an illegal instruction, even if it writes to its own block.
        if (!warp.cluster.launch.explicit_cluster) {
            warp.report(Fault::invalid_operation, first_lane(lanes),
                        "it needs a kernel that is launched with clusters");
        }
        for (int lane : Lanes{lanes}) {
            const Place place = locate_shared(warp, lane, address, transfer.size, transfer.size);
            const Place signal = locate_shared(warp, lane, barrier, 8, 8);
            if (!place || !signal) continue;
            Delivery delivery{.agent = Agent::copy, .reduction = reduction};
            delivery.snapshot.resize(sizeof(Bytes));
            transfer.gather(warp, lane, values, delivery.snapshot.data());
            delivery.pieces = {{0, place.offset, uint8_t(transfer.size), uint8_t(transfer.size)}};
            deliver(warp, lane, std::move(delivery), *place.block, signal, 1);
        }
    });
}

void decode_hint(Decoder& decoder) {
    if (decoder.opcode() == "createpolicy") {
        // A policy is opaque, and only the caches look at it.
        decoder.ignore({"fractional", "range", "global", "cvt", "b64"});
        decoder.lanewise(decoder.destination(), [] { return 0; });
    }
    decoder.take_space();
    decoder.take_cache_hints();
    decoder.ignore({"L1", "L2", "tensormap"});
    while (decoder.has_next()) decoder.next();
}

}  // namespace

bool decode_memory(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if ((opcode == "st" || opcode == "red") && decoder.take("async")) {
        decode_async_store(decoder);
    } else if (opcode == "ld" || opcode == "ldu") {
        decode_load(decoder);
    } else if (opcode == "st") {
        decode_store(decoder);
    } else if (opcode == "atom" || opcode == "red") {
        decode_atomic(decoder);
    } else if (opcode == "prefetch" || opcode == "prefetchu" || opcode == "createpolicy" ||
               opcode == "applypriority") {
        decode_hint(decoder);
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
