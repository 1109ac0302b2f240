// mma.sync and mma.sp, with and without block scales.
#include <cmath>

#include "isa/matrix.hpp"

namespace tilewright::sim {
namespace {

struct ScaleOperand {
    Reg data, byte, thread;
};

struct BlockScales {
    int per_row = 0;
    bool is_ue8m0 = true;
    ScaleOperand a, b;

    void apply(Warp& warp, const ScaleOperand& operand, Factor& factor) const {
        const bool is_a = factor.rows() == 16;
        const int byte = uint16_t(warp.in(operand.byte)[0]);
        const int thread = uint16_t(warp.in(operand.thread)[0]);
        if (byte > 3 || byte % per_row != 0 || thread >= (is_a ? 2 : 4)) {
            return warp.report(Fault::invalid_operation, 0,
                               format("{%d, %d} is not a valid scale selector for %c", byte, thread,
                                      is_a ? 'A' : 'B'));
        }
        for (int row = 0; row < factor.rows(); ++row) {
            const int lane = 4 * (row % 8) + (is_a ? 2 * thread + row / 8 : thread);
            factor.scale_row(row, warp.in(operand.data)[lane] >> 8 * byte, per_row, is_ue8m0);
        }
    }
};

ScaleOperand decode_scale_operand(Decoder& decoder) {
    const Reg data = decoder.source();
    const std::vector<Reg> selector = decoder.sources(2);
    return {data, selector[0], selector[1]};
}

void decode_f64(Decoder& decoder, MatrixShape shape) {
    decoder.ignore({"f64", "rn"});
    if (shape.k != 4 && shape.k != 8 && shape.k != 16) decoder.refuse();
    const int halves = shape.m / 8;
    const Type type{Type::ieee, 64};
    const std::vector<Reg> d = decoder.destinations(2 * halves);
    const std::vector<Reg> a = decoder.sources(halves * shape.k / 4, type);
    const std::vector<Reg> b = decoder.sources(shape.k / 4, type),
                           c = decoder.sources(2 * halves, type);
    decoder.emit_for_full_warp([=](Warp& warp, Mask) {
        const auto value = [&](Reg reg, int lane) {
            return std::bit_cast<double>(warp.in(reg)[lane]);
        };
        double sums[4][warp_size];
        for (int i = 0; i < 2 * halves; ++i) {
            for (int lane = 0; lane < warp_size; ++lane) {
                double& sum = sums[i][lane] = value(c[i], lane);
                for (int k = 0; k < shape.k; ++k) {
                    sum = std::fma(value(a[k / 4 * halves + i / 2], lane / 4 * 4 + k % 4),
                                   value(b[k / 4], 4 * (2 * (lane % 4) + i % 2) + k % 4), sum);
                }
            }
        }
        for (int i = 0; i < 2 * halves; ++i) {
            for (int lane = 0; lane < warp_size; ++lane) {
                warp.out(d[i])[lane] = std::bit_cast<uint64_t>(sums[i][lane]);
            }
        }
    });
}

void decode_narrow(Decoder& decoder, MatrixShape shape) {
    enum Kind { plain = -1, f8f6f4, mxf8f6f4, mxf4, mxf4nvf4 };
    const Kind kind =
        Kind(decoder.take_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
    const Accumulation::Type type = take_accumulator_type(decoder);
    const Element a_element = take_element(decoder), b_element = take_element(decoder);
    if (take_accumulator_type(decoder) != type) decoder.refuse();
    const int width = kind == f8f6f4 || kind == mxf8f6f4 ? 8 : a_element.bits;
    const int sparsity = decoder.take_any({"sp", "sp::ordered_metadata"});
    const int kept = sparsity < 0 ? shape.k : shape.k / 2, row_bits = kept * width;
    if (sparsity >= 0 && shape.m != 16) decoder.refuse();
    if ((row_bits != 128 && row_bits != 256) || b_element.bits > width) decoder.refuse();

    BlockScales scales;
    if (kind >= mxf8f6f4) {
        const Target target = decoder.linker.module.target;
        decoder.require_target(target.suffix && target.capability / 10 == 12,
                               "sm_120a or its family");
        decoder.require({"block_scale"});
        const int size = decoder.take_any({"scale_vec::1X", "scale_vec::2X", "scale_vec::4X"});
        scales.per_row = size >= 0 ? 1 << size : kind == mxf8f6f4 ? 1 : 2;
        scales.is_ue8m0 = decoder.require({"ue4m3", "ue8m0"});
        if (shape.m != 16 || row_bits != 256) decoder.refuse();
    }
    // Hopper and data-centre Blackwell run 8-bit floats through their 16-bit units.
    const int capability = decoder.linker.gpu.capability;
    const bool widens = width == 8 && capability >= 90 && capability < 120;
    Accumulation how = Accumulation::of(capability, widens ? 16 : width, type);
    how.saturate = decoder.take("satfinite");
    if (decoder.has_modifiers_left()) decoder.refuse();

    AccumulatorFragment d{{}, shape.m, 8, type == Accumulation::f16}, c = d;
    d.registers = decoder.destinations(d.register_count());
    const std::vector<Reg> a = decoder.sources(shape.m / 8 * row_bits / 128);
    const std::vector<Reg> b = decoder.sources(shape.k * width / 128);
    c.registers = decoder.sources(c.register_count());
    std::optional<MetadataFragment> metadata;
    if (sparsity >= 0) metadata.emplace(decoder, row_bits / 8, width, sparsity == 1);
    if (scales.per_row) {
        scales.a = decode_scale_operand(decoder);
        scales.b = decode_scale_operand(decoder);
    }
    decoder.emit_for_full_warp([=](Warp& warp, Mask) {
        Workspace& work = workspace();
        work.a.reset(a_element, width, shape.m, kept);
        work.b.reset(b_element, width, 8, shape.k);
        read_fragment(warp, a, work.a);
        read_fragment(warp, b, work.b);
        if (metadata) metadata->apply(warp, work.a);
        if (scales.per_row) {
            scales.apply(warp, scales.a, work.a);
            scales.apply(warp, scales.b, work.b);
        }
        c.read(warp, work.d);
        multiply_add(how, work.a, work.b, work.d.data());
        d.write(warp, work.d);
    });
}

}  // namespace

bool decode_mma(Decoder& decoder) {
    if (decoder.opcode() != "mma") return false;
    const MatrixShape shape = take_shape(decoder);
    if ((shape.m != 8 && shape.m != 16) || shape.n != 8) decoder.refuse();
    decoder.ignore({"sync", "aligned"});
    if (decoder.require({"row", "col"}) != 0 || decoder.require({"row", "col"}) != 1)
        decoder.refuse();
    if (decoder.take("f64")) {
        decode_f64(decoder, shape);
    } else {
        decode_narrow(decoder, shape);
    }
    return true;
}

}  // namespace tilewright::sim
