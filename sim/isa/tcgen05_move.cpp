// tcgen05.ld, tcgen05.st and tcgen05.cp.
#include "isa/tcgen05.hpp"

namespace tilewright::sim {
namespace {

struct Transfer {
    enum Shape { s32x32, s16x32x2, s16x64, s16x128, s16x256 };

    struct Cell {
        int lane, column;
    };

    Shape shape = s32x32;
    bool stores = false;
    int cells_per_register = 1;  // 2 when registers hold the low halves of two columns
    int second_half = 0;
    Address address;
    std::vector<Reg> registers;

    int lanes() const { return shape == s32x32 ? 32 : 16; }

    /// Relative to the address, for register `i` of thread `t`.
    Cell cell(int t, int i) const {
        const int g = t / 4, q = t % 4;
        switch (shape) {
            case s32x32:
                return {t, i * cells_per_register};
            case s16x32x2:
                return {t % 16, i + second_half * (t / 16)};
            case s16x64:
                return {g + 8 * (t % 2), 2 * i + t / 2 % 2};
            case s16x128:
                return {g + 8 * (i % 2), 4 * (i / 2) + q};
            default:
                return {g + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * q + i % 2};
        }
    }

    void run(Warp& warp) const;
    void touch(Warp& warp, TensorAddress start, int columns) const;
};

void Transfer::touch(Warp& warp, TensorAddress start, int columns) const {
    Accessor who = tensor_accessor(warp, all_lanes, stores, Agent::copy,
                                   stores ? warp.tensor_stores : warp.tensor_loads);
    // A store of what the warp loaded depends on that load, and needs no wait.
    if (stores) who.in_order_with = warp.tensor_loads.slot;
    for (int column = 0; column < columns; ++column) {
        const bool in_gap =
            shape == s16x32x2 && column >= int(registers.size()) && column < second_half;
        if (!in_gap) warp.block.touch_tensor(who, start.lane, lanes(), start.column + column);
    }
}

void Transfer::run(Warp& warp) const {
    TensorAddress start(warp.uniform(address.base, all_lanes) + address.offset);
    const int own = 32 * (warp.index % 4);
    // The hardware takes the set of 32 lanes from the warp, so kernels may leave those bits zero.
    if ((start.lane >= 32 && start.lane / 32 != own / 32) || start.lane % lanes() != 0) {
        warp.report(Fault::tensor_memory, 0,
                    format("its address names lane %d, but warp %d reaches only lanes %d to %d, in "
                           "aligned sets of %d",
                           start.lane, warp.index, own, own + 31, lanes()));
    }
    start.lane = own + start.lane % 32 / lanes() * lanes();
    const int columns = cell(warp_size - 1, registers.size() - 1).column + cells_per_register;
    if (!check_columns(warp, 0, warp.block, start.column, columns, 1)) return;
    touch(warp, start, columns);
    const int bits = 32 / cells_per_register;
    for (int i = 0; i < int(registers.size()); ++i) {
        for (int t = 0; t < warp_size; ++t) {
            const Cell at = cell(t, i);
            uint64_t loaded = 0;
            for (int part = 0; part < cells_per_register; ++part) {
                uint32_t& value =
                    warp.block.tensor.cell(start.lane + at.lane, start.column + at.column + part);
                if (stores) value = field(warp.in(registers[i])[t], part * bits, bits);
                loaded |= (value & low_bits(bits)) << part * bits;
            }
            if (!stores) warp.out(registers[i])[t] = loaded;
        }
    }
}

void copy_to_tensor_memory(const TileReader& reader, const SharedTile& tile, int first_column,
                           int rows, int chunks) {
    Block& block = reader.block;
    if (!check_columns(reader.warp, reader.lane, block, first_column, 4 * chunks, 4)) return;
    const Accessor writer = queued_accessor(reader.warp, reader.lane, true, Agent::copy);
    for (int column = 0; column < 4 * chunks; ++column) {
        block.touch_tensor(writer, 0, TensorMemory::lanes, first_column + column);
    }
    for (int row = 0; row < rows; ++row) {
        for (int chunk = 0; chunk < chunks; ++chunk) {
            const __uint128_t bytes = reader.chunk(tile.chunk_offset(row, chunk), 16);
            for (int lane = row; lane < TensorMemory::lanes; lane += rows) {
                for (int i = 0; i < 4; ++i)
                    block.tensor.cell(lane, first_column + 4 * chunk + i) = bytes >> 32 * i;
            }
        }
    }
}

}  // namespace

void decode_tensor_transfer(Decoder& decoder, bool stores) {
    Transfer transfer;
    transfer.stores = stores;
    transfer.shape =
        Transfer::Shape(decoder.require({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"}));
    const int repeats = 1 << decoder.require({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
    const int count = repeats << std::max(0, transfer.shape - Transfer::s16x64);
    if (transfer.shape == Transfer::s32x32 && decoder.take(stores ? "unpack::16b" : "pack::16b")) {
        transfer.cells_per_register = 2;
    }
    decoder.ignore({"sync", "aligned", "b32"});
    if (decoder.has_modifiers_left()) decoder.refuse();
    if (!stores) transfer.registers = decoder.destinations(count);
    transfer.address = decoder.address(Space::generic);
    if (transfer.shape == Transfer::s16x32x2) transfer.second_half = uint16_t(decoder.immediate());
    if (stores) transfer.registers = decoder.sources(count);
    decoder.emit_for_full_warp([transfer](Warp& warp, Mask) { transfer.run(warp); });
}

void decode_tensor_copy(Decoder& decoder) {
    const int cta_group = take_cta_group(decoder);
    const int shape = decoder.require({"32x128b", "128x128b", "128x256b"});
    if (shape == 0) decoder.require({"warpx4"});
    const Address address = decoder.address(Space::generic);
    const Reg descriptor = decoder.source();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const TensorAddress start(address.value(warp, lane));
            if (start.lane != 0)
                warp.report(Fault::tensor_memory, lane, "its address must name lane 0");
            const SharedTile tile = read_tcgen05_descriptor(warp, lane, descriptor);
            for (Block* block : blocks_of_group(warp, lane, cta_group)) {
                const TileReader reader{warp, lane, *block,
                                        queued_accessor(warp, lane, false, Agent::async_proxy)};
                copy_to_tensor_memory(reader, tile, start.column, shape == 0 ? 32 : 128,
                                      shape == 2 ? 2 : 1);
            }
        }
    });
}

}  // namespace tilewright::sim
