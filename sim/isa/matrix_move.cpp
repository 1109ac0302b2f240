// ldmatrix, stmatrix and movmatrix.
#include <cstring>

#include "isa/decoder.hpp"

namespace tilewright::sim {
namespace {

/// A row of 16 bytes for each lane that gives an address.
using Rows = std::array<std::array<uint8_t, 16>, warp_size>;

enum class Pattern { plain, transposed, transposed_bytes };

/// Byte `b` of register `i` in `lane`, as a byte of the rows.
uint8_t& byte_of(Rows& rows, Pattern pattern, int lane, int i, int b) {
    const int g = lane / 4, q = lane % 4;
    if (pattern == Pattern::plain) return rows[8 * i + g][4 * q + b];
    if (pattern == Pattern::transposed) return rows[8 * i + 2 * q + b / 2][2 * g + b % 2];
    return rows[16 * (i / 2) + 4 * q + b][g + 8 * (i % 2)];
}

void to_registers(Warp& warp, Rows& rows, Pattern pattern, const std::vector<Reg>& d) {
    for (size_t i = 0; i < d.size(); ++i) {
        for (int lane = 0; lane < warp_size; ++lane) {
            uint32_t word = 0;
            for (int b = 0; b < 4; ++b) word |= byte_of(rows, pattern, lane, i, b) << 8 * b;
            warp.out(d[i])[lane] = word;
        }
    }
}

Rows from_registers(const Warp& warp, Pattern pattern, const std::vector<Reg>& values) {
    Rows rows{};
    for (size_t i = 0; i < values.size(); ++i) {
        for (int lane = 0; lane < warp_size; ++lane) {
            for (int b = 0; b < 4; ++b)
                byte_of(rows, pattern, lane, i, b) = warp.in(values[i])[lane] >> 8 * b;
        }
    }
    return rows;
}

Pattern take_pattern(Decoder& decoder) { return Pattern(decoder.take("trans")); }
int take_count(Decoder& decoder) { return 1 << decoder.require({"x1", "x2", "x4"}); }

void decode_load(Decoder& decoder) {
    Pattern pattern = take_pattern(decoder);
    int count = take_count(decoder);
    if (decoder.require({"m8n8", "m8n16", "m16n16"}) == 2) {
        if (count == 4) decoder.malformed(".m16n16 loads one or two matrices");
        pattern = Pattern::transposed_bytes;
        count *= 2;
    }
    decoder.ignore({"b16", "b8", "b8x16"});
    const int bits = 8 - 2 * (1 + decoder.take_any({"b6x16_p32", "b4x16_p64"}));
    const std::vector<Reg> d = decoder.destinations(count);
    const Address address = decoder.address(decoder.take_space());
    decoder.emit_for_full_warp([=](Warp& warp, Mask lanes) {
        Rows rows{};
        for (int lane = 0; lane < 8 * count; ++lane) {
            const Place place = locate_shared(warp, lane, address, 16, 16);
            if (!place) continue;
            place.block->touch(warp.accessor(lane_bit(lane), false), place.offset, 2 * bits);
            std::memcpy(rows[lane].data(), place.data, 16);
            if (bits == 8) continue;
            const auto packed = std::bit_cast<__uint128_t>(rows[lane]);
            for (int i = 0; i < 16; ++i) rows[lane][i] = packed >> i * bits & low_bits(bits);
        }
        to_registers(warp, rows, pattern, d);
        warp.clocks.converge(lanes, lanes);
    });
}

void decode_store(Decoder& decoder) {
    decoder.require({"m8n8"});
    decoder.require({"b16"});
    const Pattern pattern = take_pattern(decoder);
    const Address address = decoder.address(decoder.take_space());
    const std::vector<Reg> values = decoder.sources(take_count(decoder));
    decoder.emit_for_full_warp([=](Warp& warp, Mask lanes) {
        const Rows rows = from_registers(warp, pattern, values);
        for (int lane = 0; lane < 8 * int(values.size()); ++lane) {
            const Place place = locate_shared(warp, lane, address, 16, 16);
            if (!place) continue;
            Accessor who = warp.accessor(lane_bit(lane), true);
            who.same_value = std::memcmp(place.data, rows[lane].data(), 16) == 0;
            place.block->touch(who, place.offset, 16);
            std::memcpy(place.data, rows[lane].data(), 16);
        }
        warp.cluster.progress();
        warp.clocks.converge(lanes, lanes);
    });
}

}  // namespace

bool decode_matrix_move(Decoder& decoder) {
    if (decoder.opcode() == "ldmatrix") {
        decode_load(decoder);
    } else if (decoder.opcode() == "stmatrix") {
        decode_store(decoder);
    } else if (decoder.opcode() == "movmatrix") {
        decoder.ignore({"m8n8", "trans", "b16"});
        const std::vector<Reg> d = decoder.destinations(1), a = decoder.sources(1);
        decoder.emit_for_full_warp([=](Warp& warp, Mask) {
            Rows rows = from_registers(warp, Pattern::plain, a);
            to_registers(warp, rows, Pattern::transposed, d);
        });
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
