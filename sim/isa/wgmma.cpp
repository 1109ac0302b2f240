// wgmma. Each warp computes its own 16 rows at once, and its operands stay owned until it waits.
#include "isa/matrix.hpp"

namespace tilewright::sim {
namespace {

struct Wgmma {
    MatrixShape shape;
    Element a_element, b_element;
    Accumulation how;
    AccumulatorFragment d;
    std::vector<Reg> a_fragment;  // empty if A is in shared memory
    Reg a_descriptor, b_descriptor, accumulates;
    std::optional<MetadataFragment> metadata;
    bool negates = false, a_mn_major = false, b_mn_major = false;

    void run(Warp& warp) const;
    void take_registers(Warp& warp) const;
};

SharedTile read_descriptor(Warp& warp, Reg reg, bool mn_major) {
    warp.uniform(reg, all_lanes);
    const uint64_t descriptor = warp.in(reg)[0];
    if (field(descriptor, 49, 3) != 0) warp.refuse("a base offset in a matrix descriptor");
    constexpr uint32_t widths[] = {16, 128, 64, 32};
    SharedTile tile(descriptor);
    tile.width = widths[descriptor >> 62];
    tile.mn_major = mn_major;
    return tile;
}

void Wgmma::take_registers(Warp& warp) const {
    warp.owners.resize(warp.cluster.launch.program.rows);
    const Warp::Owner claim{warp.wgmmas.open_group(), warp.origin(0).instruction, false, shape.n};
    const auto take = [&](Reg reg, bool written) {
        if (reg.row <= 0) return;
        Warp::Owner& owner = warp.owners[reg.row];
        // Only a chain of one shape into the same accumulator is ordered without a wait.
        if (owner.group > warp.wgmmas.finished && owner.written &&
            (!written || owner.columns != shape.n)) {
            warp.cluster.report(Fault::async_hazard, warp.origin(0),
                                "it uses the accumulator of another wgmma before wgmma.wait_group",
                                Origin{owner.instruction, warp.slot(0)});
        }
        if (owner.use.fences == warp.wgmma_fences && owner.use.fences != 0 &&
            (written || owner.use.writes)) {
            warp.cluster.report(Fault::wgmma_fence, warp.origin(0),
                                format("it uses a register with no wgmma.fence after the %s below",
                                       owner.use.writes ? "write" : "read"),
                                Origin{owner.use.instruction, warp.slot(0)});
        }
        owner = claim;
        owner.written = written;
    };
    for (const Reg reg : a_fragment) take(reg, false);
    if (metadata) take(metadata->word, false);
    for (const Reg reg : d.registers) take(reg, true);
}

void Wgmma::run(Warp& warp) const {
    if ((warp.index | 3) >= warp.cluster.launch.warps()) {
        warp.report(Fault::invalid_operation, 0, "its warp is not part of a warpgroup of four");
    }
    if (warp.wgmma_fences == 0) {
        warp.report(Fault::wgmma_fence, 0, "no wgmma.fence comes before the warp's first wgmma");
    }
    take_registers(warp);
    const TileReader reader{warp, 0, warp.block,
                            warp.accessor(all_lanes, false, Agent::async_proxy, warp.wgmmas)};
    Workspace& work = workspace();
    work.a.reset(a_element, a_element.bits, 16, metadata ? shape.k / 2 : shape.k);
    work.b.reset(b_element, b_element.bits, shape.n, shape.k);
    if (a_fragment.empty()) {
        reader.read(read_descriptor(warp, a_descriptor, a_mn_major), 16 * (warp.index % 4), 16,
                    work.a);
    } else {
        read_fragment(warp, a_fragment, work.a);
    }
    reader.read(read_descriptor(warp, b_descriptor, b_mn_major), 0, shape.n, work.b);
    if (metadata) metadata->apply(warp, work.a);
    if (negates) work.a.negate();
    if (warp.in(accumulates)[0] & 1) {
        d.read(warp, work.d);
    } else {
        work.d.assign(16 * shape.n, 0);
    }
    multiply_add(how, work.a, work.b, work.d.data());
    d.write(warp, work.d);
}

void decode_multiply(Decoder& decoder) {
    Wgmma op;
    const bool sparse = decoder.take("sp");
    op.shape = take_shape(decoder);
    const Accumulation::Type type = take_accumulator_type(decoder);
    op.a_element = take_element(decoder);
    op.b_element = take_element(decoder);
    const int bits = op.a_element.bits;
    op.how = Accumulation::of(90, bits, type);
    op.how.saturate = decoder.take("satfinite");
    if (decoder.has_modifiers_left() || bits < 8) decoder.refuse();
    if (op.shape.m != 64 || op.shape.n < 8 || op.shape.n > 256 || op.shape.n % 8 != 0 ||
        op.shape.k * bits != (sparse ? 512 : 256) || op.b_element.bits != bits) {
        decoder.malformed("this shape does not exist for these types");
    }
    op.d = {{}, 16, op.shape.n, type == Accumulation::f16};
    op.d.registers = decoder.destinations(op.d.register_count());
    if (decoder.peek().kind == Operand::vector) {
        op.a_fragment = decoder.sources(4);
    } else {
        op.a_descriptor = decoder.source();
    }
    op.b_descriptor = decoder.source();
    if (sparse) {
        op.metadata.emplace(decoder, 32, bits, true);
        decoder.linker.wgmma_rows.insert(op.metadata->word.row);
    }
    op.accumulates = decoder.source(pred);
    if (type != Accumulation::s32) {
        const bool negates_a = decoder.immediate() < 0;
        op.negates = negates_a != (decoder.immediate() < 0);
    }
    if (bits == 16) {
        op.a_mn_major = op.a_fragment.empty() && decoder.immediate();
        op.b_mn_major = decoder.immediate();
    }
    for (const Reg reg : op.d.registers) decoder.linker.wgmma_rows.insert(reg.row);
    for (const Reg reg : op.a_fragment) decoder.linker.wgmma_rows.insert(reg.row);
    decoder.forget_operands();
    decoder.emit_for_full_warp([op](Warp& warp, Mask) { op.run(warp); });
}

}  // namespace

bool decode_wgmma(Decoder& decoder) {
    if (decoder.opcode() != "wgmma") return false;
    const Target target = decoder.linker.module.target;
    decoder.require_target(target.capability == 90 && target.suffix == 'a', "sm_90a");
    decoder.ignore({"sync", "aligned"});
    if (decoder.take("fence")) {
        decoder.emit_for_full_warp([](Warp& warp, Mask) {
            warp.owners.resize(warp.cluster.launch.program.rows);
            ++warp.wgmma_fences;
        });
    } else if (decoder.take("commit_group")) {
        decoder.emit_for_full_warp([](Warp& warp, Mask) { ++warp.wgmmas.committed; });
    } else if (decoder.take("wait_group")) {
        decoder.emit_for_full_warp([pending = decoder.immediate()](Warp& warp, Mask) {
            warp.wait_for(warp.wgmmas, pending);
        });
    } else {
        decoder.require({"mma_async"});
        decode_multiply(decoder);
    }
    return true;
}

}  // namespace tilewright::sim
