// tcgen05.mma and its .sp. It computes at once, and owns its operands until a commit is seen.
#include "isa/tcgen05.hpp"

namespace tilewright::sim {
namespace {

enum Kind { tf32, f16, i8, f8f6f4, mxf8f6f4, mxf4, mxf4nvf4 };

/// What the instruction itself says.
struct Form {
    Kind kind = f16;
    int cta_group = 1;
    int scales_per_row = 0;
    Address d, a_scales, b_scales;
    std::optional<Address> a_in_tensor_memory, metadata;
    Reg a_descriptor, b_descriptor, instruction_descriptor, accumulates;
    std::vector<Reg> disabled_lanes;

    /// The distance between elements along K, in bits.
    int width() const { return kind == tf32 ? 32 : kind == f16 ? 16 : kind >= mxf4 ? 4 : 8; }
};

std::optional<Element> element_of(Kind kind, int code) {
    static constexpr const char* names[][8] = {{"", "", "tf32"},
                                               {"f16", "bf16"},
                                               {"u8", "s8"},
                                               {"e4m3", "e5m2", "", "e2m3", "e3m2", "e2m1"},
                                               {"", "e2m1"}};
    const char* name = names[kind >= mxf4 ? 4 : std::min(kind, f8f6f4)][code];
    return Element::named(name ? name : "");
}

/// One issue of the instruction, by one thread.
class Multiplication {
public:
    Multiplication(const Form& form, Warp& warp, int lane)
        : form_(form),
          warp_(warp),
          lane_(lane),
          descriptor_(warp.in(form.instruction_descriptor)[lane]),
          rows_(16 * bits(24, 5) / form.cta_group),
          columns_(8 * bits(17, 6)),
          d_(form.d.value(warp, lane)),
          reader_(queued_accessor(warp, lane, false, Agent::copy)) {}

    void run();

private:
    int bits(int first, int count = 1) const { return field(descriptor_, first, count); }
    const char* broken_rule() const;
    void read_shared(Block& block, Reg descriptor, bool mn_major, int count, Factor& factor,
                     int to);
    void read_tensor_a(Block& block, Factor& factor);
    void apply_metadata(Block& block, Factor& a);
    void apply_scales(Block& block, const Address& address, int id, int step, Factor& factor);
    void accumulate(Block& block, const Factor& b);

    const Form& form_;
    Warp& warp_;
    int lane_;
    uint32_t descriptor_;
    int rows_, columns_;  // of this block's part of D
    TensorAddress d_;
    Accessor reader_;
};

const char* Multiplication::broken_rule() const {
    if (!element_of(form_.kind, bits(7, 3)) || !element_of(form_.kind, bits(10, 3))) {
        return "its A or B type does not exist for this kind";
    }
    if (rows_ != 128 && (rows_ != 64 || (form_.scales_per_row && form_.cta_group == 1))) {
        return "its M does not exist for this kind and .cta_group";
    }
    if (columns_ == 0 || columns_ > 256 || columns_ % (8 * form_.cta_group) != 0) {
        return "its N must be at most 256 and a multiple of 8 (16 for a pair)";
    }
    if (bits(2) != form_.metadata.has_value())
        return "its bit 2 must be set for .sp, and only then";
    if (form_.metadata && form_.width() < 16 && bits(0, 2))
        return "its sparsity selector must be 0 for this kind";
    if (form_.a_in_tensor_memory && bits(15)) return "A in tensor memory must be K-major";
    if (form_.scales_per_row == 0) {
        const bool may_be_f16 = form_.kind == f16 || form_.kind == f8f6f4;
        const int type = bits(4, 2);
        const bool fits = form_.kind == i8 ? type == 2 : type == 1 || (type == 0 && may_be_f16);
        return fits ? nullptr : "its D type does not exist for this kind";
    }
    if (bits(4, 2) % form_.scales_per_row || bits(29, 2) % form_.scales_per_row) {
        return "a scale id must be a multiple of the number of scales in a row";
    }
    if (!bits(23) && form_.scales_per_row != 4) return "ue4m3 scales need .block16";
    return form_.kind >= mxf4 && bits(15, 2) ? "4-bit operands must be K-major" : nullptr;
}

void Multiplication::read_shared(Block& block, Reg descriptor, bool mn_major, int count,
                                 Factor& factor, int to) {
    SharedTile tile = read_tcgen05_descriptor(warp_, lane_, descriptor);
    tile.mn_major = mn_major;
    if (mn_major && factor.element().bits < 8) warp_.refuse("MN-major elements of under 8 bits");
    const TileReader reader{warp_, lane_, block,
                            queued_accessor(warp_, lane_, false, Agent::async_proxy)};
    reader.read(tile, 0, count, factor, to);
}

void Multiplication::read_tensor_a(Block& block, Factor& factor) {
    if (rows_ != 128 || factor.element().bits < 8) {
        warp_.refuse("A in tensor memory, with 64 rows or with elements of under 8 bits");
    }
    const auto [lane, first] = TensorAddress(form_.a_in_tensor_memory->value(warp_, lane_));
    if (lane != 0)
        warp_.report(Fault::tensor_memory, lane_, format("A cannot start at lane %d", lane));
    if (!check_columns(warp_, lane_, block, first, 8, 1)) return;
    for (int word = 0; word < 8; ++word) {
        block.touch_tensor(reader_, 0, rows_, first + word);
        for (int row = 0; row < rows_; ++row) {
            factor.set_word(row, word, block.tensor.cell(row, first + word));
        }
    }
}

void Multiplication::apply_metadata(Block& block, Factor& a) {
    if (rows_ != 128 || bits(1)) warp_.refuse("a sparse A of 64 rows, or a selector above 1");
    const auto [start, even] = TensorAddress(form_.metadata->value(warp_, lane_));
    if (start != 0) {
        warp_.report(Fault::tensor_memory, lane_,
                     format("metadata cannot start at lane %d", start));
    }
    const int first = even + bits(0), columns = a.chunks() / 8;
    if (!check_columns(warp_, lane_, block, even, bits(0) + columns, 2)) return;
    for (int i = 0; i < columns; ++i) block.touch_tensor(reader_, 0, rows_, first + i);
    for (int row = 0; row < rows_; ++row) {
        for (int chunk = 0; chunk < a.chunks(); ++chunk) {
            // Of wide elements, a cell has four chunks of row r and then the same of row r + 8.
            const bool wide = a.width() >= 16;
            const int lane = wide ? row / 16 * 16 + 8 * (chunk / 4) + row % 8 : row;
            const int nibble = wide ? 4 * (row / 8 % 2) + chunk % 4 : chunk % 8;
            const uint32_t cell = block.tensor.cell(lane, first + chunk / 8);
            apply_nibble(warp_, lane_, row, chunk, field(cell, 4 * nibble, 4), true, a);
        }
    }
}

void Multiplication::apply_scales(Block& block, const Address& address, int id, int step,
                                  Factor& factor) {
    const int first = TensorAddress(address.value(warp_, lane_)).column;
    if (!check_columns(warp_, lane_, block, first, (factor.rows() + 31) / 32, step)) return;
    for (int row = 0; row < factor.rows(); ++row) {
        const int column = first + row / 32;
        const auto scales = [&](int lane) {
            return field(block.tensor.cell(lane, column), 8 * id, 8 * form_.scales_per_row);
        };
        for (int copy = row % 32; copy < TensorMemory::lanes; copy += 32) {
            if (row % 32 == 0)
                block.touch_tensor(reader_, copy, std::min(32, factor.rows() - row), column);
            if (scales(copy) == scales(row % 32)) continue;
            warp_.report(Fault::tensor_memory, lane_,
                         format("the scales in lanes %d and %d of column %d must be the same",
                                row % 32, copy, column));
        }
        factor.scale_row(row, scales(row % 32), form_.scales_per_row, bits(23));
    }
}

void Multiplication::accumulate(Block& block, const Factor& b) {
    // With 64 rows, a pair folds the second half of N into the upper lanes, and a lone block
    // uses 16 lanes of each 32.
    const bool folds = rows_ == 64 && form_.cta_group == 2, spreads = rows_ == 64 && !folds;
    const int width = folds ? columns_ / 2 : columns_;
    if (d_.lane != 0 && !(spreads && d_.lane == 16)) {
        return warp_.report(Fault::tensor_memory, lane_,
                            format("D cannot start at lane %d", d_.lane));
    }
    if (!check_columns(warp_, lane_, block, d_.column, width, 16)) return;
    const auto cell = [&](int m, int n) -> uint32_t& {
        const int lane = spreads ? 32 * (m / 16) + m % 16 + d_.lane : m + 64 * (n / width);
        return block.tensor.cell(lane, d_.column + n % width);
    };
    const bool accumulates = warp_.in(form_.accumulates)[lane_] & 1;
    const Accessor writer = queued_accessor(warp_, lane_, true, Agent::copy);
    for (int column = d_.column; column < d_.column + width; ++column) {
        for (int lane = d_.lane; lane < TensorMemory::lanes; lane += spreads ? 32 : 128) {
            if (accumulates) block.touch_tensor(reader_, lane, spreads ? 16 : 128, column);
            block.touch_tensor(writer, lane, spreads ? 16 : 128, column);
        }
    }

    Workspace& work = workspace();
    work.d.assign(rows_ * columns_, 0);
    for (int n = 0; n < columns_ && accumulates; ++n) {
        for (int m = 0; m < rows_; ++m) work.d[m * columns_ + n] = cell(m, n);
    }
    const auto type = form_.scales_per_row ? Accumulation::f32 : Accumulation::Type(bits(4, 2));
    Accumulation how = Accumulation::of(100, form_.width(), type);
    how.saturate = bits(3);
    multiply_add(how, work.a, b, work.d.data());
    for (int n = 0; n < columns_; ++n) {
        for (int m = 0; m < rows_; ++m) cell(m, n) = work.d[m * columns_ + n];
    }
}

void Multiplication::run() {
    if (const char* rule = broken_rule()) {
        return warp_.report(Fault::invalid_operation, lane_,
                            format("instruction descriptor 0x%08x: %s", descriptor_, rule));
    }
    if (form_.scales_per_row && (bits(31) || rows_ == 64))
        warp_.refuse("K = 96, or a pair with M = 128");
    for (const Reg mask : form_.disabled_lanes) {
        if (uint32_t(warp_.in(mask)[lane_]) != 0) warp_.refuse("disabled output lanes");
    }
    const std::vector<Block*> blocks = blocks_of_group(warp_, lane_, form_.cta_group);
    const int depth = 256 / form_.width(), share = columns_ / form_.cta_group;
    Workspace& work = workspace();
    work.b.reset(*element_of(form_.kind, bits(10, 3)), form_.width(), columns_,
                 form_.metadata ? 2 * depth : depth);
    for (size_t half = 0; half < blocks.size(); ++half) {
        read_shared(*blocks[half], form_.b_descriptor, bits(16), share, work.b, half * share);
    }
    for (Block* block : blocks) {
        work.a.reset(*element_of(form_.kind, bits(7, 3)), form_.width(), rows_, depth);
        if (form_.a_in_tensor_memory) {
            read_tensor_a(*block, work.a);
        } else {
            read_shared(*block, form_.a_descriptor, bits(15), rows_, work.a, 0);
        }
        if (form_.metadata) apply_metadata(*block, work.a);
        if (bits(13) != bits(14)) work.a.negate();
        Factor b = work.b;  // each block has its own copy of B's scales
        if (form_.scales_per_row) {
            apply_scales(*block, form_.a_scales, bits(29, 2), 4, work.a);
            apply_scales(*block, form_.b_scales, bits(4, 2), 2, b);
        }
        accumulate(*block, b);
    }
}

int take_scales_per_row(Decoder& decoder, Kind kind) {
    decoder.require({"block_scale"});
    const int size =
        decoder.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"});
    if (size >= 0 && size < 3) return 1 << size;
    return (kind == mxf8f6f4 ? 32 : 64) / (size == 3 ? 16 : 32);
}

}  // namespace

void decode_tensor_mma(Decoder& decoder) {
    Form form;
    const bool sparse = decoder.take("sp");
    form.cta_group = take_cta_group(decoder);
    form.kind = Kind(decoder.require({"kind::tf32", "kind::f16", "kind::i8", "kind::f8f6f4",
                                      "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
    if (form.kind >= mxf8f6f4) form.scales_per_row = take_scales_per_row(decoder, form.kind);
    if (decoder.has_modifiers_left()) decoder.refuse();
    form.d = decoder.address(Space::generic);
    if (decoder.peek().kind == Operand::address) {
        form.a_in_tensor_memory = decoder.address(Space::generic);
    } else {
        form.a_descriptor = decoder.source();
    }
    form.b_descriptor = decoder.source();
    if (sparse) form.metadata = decoder.address(Space::generic);
    form.instruction_descriptor = decoder.source();
    if (form.scales_per_row) {
        form.a_scales = decoder.address(Space::generic);
        form.b_scales = decoder.address(Space::generic);
    } else if (decoder.peek().kind == Operand::vector) {
        form.disabled_lanes = decoder.sources(4 * form.cta_group);
    }
    form.accumulates = decoder.source(pred);
    decoder.emit([form](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) Multiplication(form, warp, lane).run();
    });
}

}  // namespace tilewright::sim
