#include "isa/matrix.hpp"

#include <cstdio>
#include <cstring>

namespace tilewright::sim {
namespace {

/// Calls `visit(register, shift, lane, index in d)` for each accumulator.
template <class Visit>
void for_each_accumulator(const AccumulatorFragment& fragment, Visit visit) {
    const int halves = fragment.rows / 8;
    for (int i = 0; i < fragment.rows * fragment.columns / warp_size; ++i) {
        const Reg reg = fragment.registers[fragment.is_f16 ? i / 2 : i];
        const int row = 8 * (i / 2 % halves), column = 8 * (i / 2 / halves) + i % 2;
        for (int lane = 0; lane < warp_size; ++lane) {
            visit(reg, fragment.is_f16 ? 16 * (i % 2) : 0, lane,
                  (row + lane / 4) * fragment.columns + column + 2 * (lane % 4));
        }
    }
}

}  // namespace

MatrixShape take_shape(Decoder& decoder) {
    const std::string word(decoder.take_if([](std::string_view modifier) {
        return modifier.size() > 1 && modifier[0] == 'm' && std::isdigit(modifier[1]);
    }));
    MatrixShape shape;
    if (std::sscanf(word.c_str(), "m%3dn%3dk%3d", &shape.m, &shape.n, &shape.k) != 3)
        decoder.refuse();
    return shape;
}

Element take_element(Decoder& decoder) {
    const std::optional<Element> element = Element::named(
        decoder.take_if([](std::string_view word) { return Element::named(word).has_value(); }));
    if (!element) decoder.refuse();
    return *element;
}

Accumulation::Type take_accumulator_type(Decoder& decoder) {
    return Accumulation::Type(decoder.require({"f16", "f32", "s32"}));
}

Workspace& workspace() {
    thread_local Workspace buffers;
    return buffers;
}

void read_fragment(const Warp& warp, const std::vector<Reg>& rows, Factor& factor) {
    const int halves = factor.rows() / 8;
    // A 4-bit element with a byte to itself sits in bits 5 to 2.
    const int shift = factor.element().bits == 4 && factor.width() == 8 ? 2 : 0;
    for (int j = 0; j < int(rows.size()); ++j) {
        for (int lane = 0; lane < warp_size; ++lane) {
            factor.set_word(lane / 4 + 8 * (j % halves), 4 * (j / halves) + lane % 4,
                            warp.in(rows[j])[lane] >> shift);
        }
    }
}

void apply_nibble(Warp& warp, int lane, int row, int chunk, int nibble, bool ordered, Factor& a) {
    a.place_chunk(row, chunk, nibble);
    const int first = nibble % 4, second = nibble / 4;
    const bool whole = a.width() == 32;
    if (whole ? nibble == 0x4 || nibble == 0xE : ordered ? first < second : first != second) return;
    warp.report(Fault::metadata, lane,
                format("the nibble for row %d, chunk %d is 0x%X, but must be %s; give a chunk of "
                       "zeros 0x4",
                       row, chunk, nibble,
                       whole     ? "0x4 or 0xE"
                       : ordered ? "0x4, 0x8, 0x9, 0xC, 0xD or 0xE"
                                 : "two different places"));
}

MetadataFragment::MetadataFragment(Decoder& decoder, int kept_bytes, int width, bool is_ordered)
    : word(decoder.source()), selector(int(decoder.immediate())), ordered(is_ordered) {
    if (selector < 0 || selector >= (width < 16 ? 32 : 64) / kept_bytes)
        decoder.malformed("this shape has no such sparsity selector");
}

void MetadataFragment::apply(Warp& warp, Factor& a) const {
    // Rows r and r + 8 share four lanes, of which the selector names as many as they fill.
    for (int row = 0; row < 16; ++row) {
        const int first = 4 * (row % 8) + selector * a.chunks() / 4;
        for (int chunk = 0; chunk < a.chunks(); ++chunk) {
            const bool wide = a.width() >= 16;
            const int lane = first + (wide ? chunk / 4 : 2 * (chunk / 8) + row / 8);
            const int nibble = wide ? 4 * (row / 8) + chunk % 4 : chunk % 8;
            apply_nibble(warp, lane, row, chunk, field(warp.in(word)[lane], 4 * nibble, 4), ordered,
                         a);
        }
    }
}

void AccumulatorFragment::read(const Warp& warp, std::vector<uint32_t>& d) const {
    d.resize(rows * columns);
    for_each_accumulator(*this, [&](Reg reg, int shift, int lane, int index) {
        d[index] = warp.in(reg)[lane] >> shift;
    });
}

void AccumulatorFragment::write(Warp& warp, const std::vector<uint32_t>& d) const {
    for_each_accumulator(*this, [&](Reg reg, int shift, int lane, int index) {
        uint64_t& value = warp.out(reg)[lane];
        value = (value & low_bits(shift)) | d[index] << shift;
    });
}

uint32_t SharedTile::chunk_offset(int row, int chunk) const {
    // Rows that are narrower than the operand go on at the leading offset.
    const uint32_t along_k = 16 * chunk / width * leading + 16 * chunk % width;
    return swizzle(start + row / 8 * stride + row % 8 * width + along_k, width);
}

__uint128_t TileReader::chunk(uint32_t offset, int size) const {
    __uint128_t bytes = 0;
    if (offset < warp.cluster.launch.gpu.reserved_shared_bytes() ||
        offset + 16 > block.shared.size()) {
        locate(warp, lane, Space::shared, warp.block.address_of(offset), 16, 16);  // reports it
        return bytes;
    }
    block.touch(who, offset, size);
    std::memcpy(&bytes, &block.shared[offset], 16);
    return bytes;
}

void TileReader::read(const SharedTile& tile, int first, int count, Factor& factor, int to) const {
    const int bits = factor.element().bits;
    if (!tile.mn_major) {
        // Elements that are narrower than their distance are packed at the start of each 16 bytes.
        const int per_chunk = 128 / factor.width();
        for (int row = 0; row < count; ++row) {
            for (int part = 0; part < factor.depth() / per_chunk; ++part) {
                __uint128_t codes =
                    chunk(tile.chunk_offset(first + row, part), per_chunk * bits / 8);
                for (int i = 0; i < per_chunk; ++i, codes >>= bits) {
                    factor.set(to + row, part * per_chunk + i, codes);
                }
            }
        }
        return;
    }
    const bool swizzled = tile.width > 16;
    const uint32_t across = swizzled ? tile.leading : tile.stride;
    const uint32_t along = swizzled ? tile.stride : tile.leading;
    for (int k = 0; k < factor.depth(); ++k) {
        for (int row = 0; row < count;) {
            const uint32_t byte = (first + row) * bits / 8;
            const uint32_t offset = tile.start + byte / tile.width * across + byte % tile.width +
                                    k / 8 * along + k % 8 * tile.width;
            const int length = std::min(128 / bits, count - row);
            __uint128_t codes = chunk(swizzle(offset, tile.width), length * bits / 8);
            for (int i = 0; i < length; ++i, codes >>= bits) factor.set(to + row++, k, codes);
        }
    }
}

}  // namespace tilewright::sim
