// mov, special registers, and conversions between address spaces.
#include "isa/decoder.hpp"

namespace tilewright::sim {
namespace {

using Extents = Dim3 (*)(const Warp&, int lane);
using Scalar = uint64_t (*)(const Warp&, int lane);

const Launch& launch_of(const Warp& warp) { return warp.cluster.launch; }

const std::map<std::string_view, Extents> extent_registers = {
    {"%tid", [](const Warp& w,
                int lane) { return launch_of(w).block.position(w.index * warp_size + lane); }},
    {"%ntid", [](const Warp& w, int) { return launch_of(w).block; }},
    {"%ctaid", [](const Warp& w, int) { return w.block.index; }},
    {"%nctaid", [](const Warp& w, int) { return launch_of(w).grid; }},
    {"%clusterid",
     [](const Warp& w, int) { return launch_of(w).clusters().position(w.cluster.index); }},
    {"%nclusterid", [](const Warp& w, int) { return launch_of(w).clusters(); }},
    {"%cluster_ctaid",
     [](const Warp& w, int) { return launch_of(w).cluster.position(w.block.rank); }},
    {"%cluster_nctaid", [](const Warp& w, int) { return launch_of(w).cluster; }},
};

const std::map<std::string_view, Scalar> scalar_registers = {
    {"WARP_SZ", [](const Warp&, int) -> uint64_t { return warp_size; }},
    {"%envreg1", [](const Warp& w, int) { return launch_of(w).grid_workspace >> 32; }},
    {"%envreg2", [](const Warp& w, int) { return launch_of(w).grid_workspace; }},
    {"%laneid", [](const Warp&, int lane) -> uint64_t { return lane; }},
    {"%warpid", [](const Warp& w, int) -> uint64_t { return w.index; }},
    {"%nwarpid",
     [](const Warp& w, int) -> uint64_t { return launch_of(w).gpu.threads_per_sm / warp_size; }},
    {"%nsmid", [](const Warp& w, int) -> uint64_t { return launch_of(w).gpu.sms; }},
    {"%smid",
     [](const Warp& w, int) {
         return (w.cluster.index * launch_of(w).cluster.count() + w.block.rank) %
                launch_of(w).gpu.sms;
     }},
    {"%lanemask_eq", [](const Warp&, int lane) -> uint64_t { return lane_bit(lane); }},
    {"%lanemask_lt", [](const Warp&, int lane) { return low_bits(lane); }},
    {"%lanemask_le", [](const Warp&, int lane) { return low_bits(lane + 1); }},
    {"%lanemask_ge", [](const Warp&, int lane) { return ~low_bits(lane); }},
    {"%lanemask_gt", [](const Warp&, int lane) { return ~low_bits(lane + 1); }},
    {"%cluster_ctarank", [](const Warp& w, int) -> uint64_t { return w.block.rank; }},
    {"%cluster_nctarank", [](const Warp& w, int) { return launch_of(w).cluster.count(); }},
    {"%is_explicit_cluster",
     [](const Warp& w, int) -> uint64_t { return launch_of(w).explicit_cluster; }},
    {"%dynamic_smem_size",
     [](const Warp& w, int) -> uint64_t { return launch_of(w).dynamic_shared_bytes; }},
};

void decode_pack(Decoder& decoder, Type type) {
    const bool unpacks = decoder.peek().kind == Operand::vector && decoder.peek().items.size() > 1;
    const size_t count = decoder.statement.operands[unpacks ? 0 : 1].items.size();
    if (count != 2 && count != 4) decoder.malformed("expected a vector of 2 or 4");
    const Type part{Type::untyped, uint8_t(type.bits / count)};
    const std::vector<Reg> d =
        unpacks ? decoder.destinations(count, part) : decoder.destinations(1, type);
    const std::vector<Reg> a = unpacks ? decoder.sources(1, type) : decoder.sources(count, part);
    const int from_bits = type.bits / a.size(), to_bits = type.bits / d.size();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            __uint128_t whole = 0;
            for (size_t i = a.size(); i-- > 0;) {
                whole = whole << from_bits | (warp.in(a[i])[lane] & low_bits(from_bits));
            }
            for (size_t i = 0; i < d.size(); ++i) warp.out(d[i])[lane] = whole >> i * to_bits;
        }
    });
}

void decode_mov(Decoder& decoder) {
    const Type type = decoder.take_type(128);
    for (const Operand& operand : decoder.statement.operands) {
        if (operand.kind == Operand::vector && operand.items.size() > 1) {
            if (decoder.operand_count() != 2) decoder.malformed("expected two operands");
            return decode_pack(decoder, type);
        }
    }
    const std::vector<Reg> d = decoder.destinations(1, type), a = decoder.sources(1, type);
    for (size_t i = 0; i < d.size(); ++i) {
        decoder
            .lanewise(
                d[i], [](uint64_t value) { return value; }, a[i])
            .is_copy = true;
    }
}

void decode_cvta(Decoder& decoder) {
    const bool to_generic = !decoder.take("to");
    const Space space = decoder.take_space();
    const Type type = decoder.take_integer_type();
    if (space == Space::global || space == Space::param) {
        return decoder.unary(type, [](uint64_t address) { return address; });
    }
    const uint64_t window = space == Space::local ? local_window : shared_window;
    decoder.unary(type, [=](uint32_t offset) { return to_generic ? window + offset : offset; });
}

void decode_isspacep(Decoder& decoder) {
    const Space space = decoder.take_space();
    const Reg d = decoder.destination(), a = decoder.source();
    decoder.emit([=](Warp& warp, Mask lanes) {
        for (int lane : Lanes{lanes}) {
            const uint64_t address = warp.in(a)[lane];
            const bool is_own = int(uint32_t(address) >> shared_rank_shift) == warp.block.rank;
            warp.out(d)[lane] = space == Space::shared
                                    ? is_own && space_of(address) == Space::shared_cluster
                                    : space_of(address) == space;
        }
    });
}

}  // namespace

std::optional<Reg> special_register(Decoder& decoder, const Operand& operand) {
    const std::string name(operand.text);
    if (const auto entry = extent_registers.find(name); entry != extent_registers.end()) {
        const int axis = operand.component - 'x';
        if (axis < 0 || axis > 2) decoder.malformed(name + " needs .x, .y or .z");
        return decoder.linker.preset(name + operand.component,
                                     [axis, extents = entry->second](const Warp& warp, int lane) {
                                         return extents(warp, lane)[axis];
                                     });
    }
    if (const auto entry = scalar_registers.find(name); entry != scalar_registers.end()) {
        return decoder.linker.preset(name, entry->second);
    }
    if (name.starts_with("%clock") || name.starts_with("%globaltimer")) {
        // Time passes only when it is read, so that delays end and watchdogs stay quiet.
        const Reg time = decoder.linker.new_register();
        const int shift = name.ends_with("_hi") ? 32 : 0;
        decoder.emit([=](Warp& warp, Mask lanes) {
            const uint64_t now = warp.cluster.grid.clock += 64;
            for (int lane : Lanes{lanes}) warp.out(time)[lane] = now >> shift;
        });
        return time;
    }
    if (name.starts_with("%reserved_smem_offset")) {
        // Cooperative groups take this address even when they have no use for it.
        decoder.linker.program.names_reserved_shared = true;
        return decoder.linker.preset(
            name, [](const Warp& warp, int) { return warp.block.address_of(0); });
    }
    for (const char* prefix :
         {"%envreg", "%pm", "%gridid", "%total_smem", "%aggr_smem", "%current_graph"}) {
        if (name.starts_with(prefix)) decoder.refuse(name);
    }
    return {};
}

bool decode_move(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "mov") {
        decode_mov(decoder);
    } else if (opcode == "cvta") {
        decode_cvta(decoder);
    } else if (opcode == "isspacep") {
        decode_isspacep(decoder);
    } else if (opcode == "mapa") {
        decoder.take("shared::cluster");
        decoder.binary(decoder.take_integer_type(), [](uint64_t address, uint8_t rank) {
            return (address & ~(0xFFULL << shared_rank_shift)) | uint64_t{rank}
                                                                     << shared_rank_shift;
        });
    } else if (opcode == "getctarank") {
        decoder.take("shared::cluster");
        decoder.unary(decoder.take_integer_type(),
                      [](uint32_t address) { return address >> shared_rank_shift; });
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
