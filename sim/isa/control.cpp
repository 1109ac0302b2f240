// Branches, calls, and the instructions that steer scheduling.
#include "isa/decoder.hpp"
#include "isa/system_calls.hpp"

namespace tilewright::sim {
namespace {

void decode_indexed_branch(Decoder& decoder) {
    decoder.require({"idx"});
    const Reg index = decoder.source();
    const std::vector<Operand>* labels = decoder.linker.branch_targets(decoder.next().text);
    if (!labels) decoder.malformed("expected the label of a .branchtargets list");
    if (decoder.statement.guard) decoder.refuse("a guard");
    const Reg chosen = decoder.linker.new_register();
    for (uint32_t i = 0; i < labels->size(); ++i) {
        decoder.lanewise(
            chosen, [i](uint32_t value) { return value == i; }, index);
        decoder.emit({}).guard = chosen;
        decoder.linker.branch_to((*labels)[i].text, decoder.statement.line);
    }
    emit_trap(decoder, "its index is outside the list of targets");
}

void decode_call(Decoder& decoder) {
    Linker& linker = decoder.linker;
    std::vector<Linker::Symbol> bound;
    const auto bind_list = [&] {
        if (!decoder.has_next() || decoder.peek().kind != Operand::list) return;
        for (const Operand& item : decoder.next().items) {
            const Linker::Symbol* symbol = linker.find(item.text);
            if (!symbol || symbol->space != Space::local)
                decoder.refuse("arguments outside .param");
            bound.push_back(*symbol);
        }
    };
    bind_list();
    const std::string name(decoder.next().text);
    bind_list();
    const auto callee = linker.module.syntax.functions.find(name);
    if (callee == linker.module.syntax.functions.end())
        return decode_system_call(decoder, name, bound);
    if (bound.size() != callee->second.results.size() + callee->second.parameters.size()) {
        decoder.malformed("the wrong number of arguments for " + name);
    }
    const size_t skip = linker.program.code.size();
    if (decoder.statement.guard) decoder.emit({}).guard_negated ^= true;
    linker.inline_call(decoder.statement, callee->second, bound);
    if (decoder.statement.guard) linker.program.code[skip].target = linker.program.code.size();
}

void decode_setmaxnreg(Decoder& decoder) {
    const bool raises = decoder.require({"dec", "inc"});
    decoder.take_type();
    const int64_t count = decoder.immediate();
    if (count < 24 || count > 256 || count % 8)
        decoder.malformed("expected 24 to 256 in steps of 8");
    decoder.linker.program.sets_register_count = true;
    decoder.emit_for_full_warp([=](Warp& warp, Mask) {
        const int more = count - warp.register_limit;
        if (raises ? more < 0 : more > 0) {
            return warp.report(
                Fault::invalid_operation, 0,
                format("it goes the wrong way from %d registers", warp.register_limit));
        }
        if (more > warp.block.spare_registers) {
            return warp.wait([more] {
                return format("other warps to give up registers; it needs %d more a thread", more);
            });
        }
        warp.block.spare_registers -= more;
        warp.register_limit = count;
        warp.cluster.progress();
    });
}

/// Grids run one after another here, so these only decide which accesses are too early.
void decode_grid_dependency(Decoder& decoder) {
    const bool waits = decoder.require({"launch_dependents", "wait"});
    decoder.emit([waits](Warp& warp, Mask lanes) {
        Grid& grid = warp.cluster.grid;
        const int slot = warp.cluster.wait_slot;
        if (!waits) {
            grid.releases_dependents = true;
            for (int lane : Lanes{lanes})
                warp.block.releases_early |= !warp.clocks.view(lane).clock.seen(slot);
        } else if (!grid.priors.empty()) {
            warp.clocks.learn(lanes, slot, 1);
        }
    });
}

}  // namespace

bool decode_control(Decoder& decoder) {
    const std::string_view opcode = decoder.opcode();
    if (opcode == "bra" || opcode == "brx" || opcode == "call" || opcode == "ret")
        decoder.take("uni");
    if (opcode == "bra") {
        decoder.emit({});
        decoder.linker.branch_to(decoder.next().text, decoder.statement.line);
    } else if (opcode == "brx") {
        decode_indexed_branch(decoder);
    } else if (opcode == "call") {
        decode_call(decoder);
    } else if (opcode == "ret") {
        decoder.emit({});
        decoder.linker.branch_to_return();
    } else if (opcode == "exit") {
        decoder.emit({}).target = Instruction::exits;
    } else if (opcode == "trap" || opcode == "brkpt") {
        emit_trap(decoder, "the kernel aborts");
    } else if (opcode == "nanosleep") {
        decoder.source(decoder.take_type());
        decoder.emit([](Warp& warp, Mask) { warp.yield(); });
    } else if (opcode == "setmaxnreg") {
        decode_setmaxnreg(decoder);
    } else if (opcode == "griddepcontrol") {
        decode_grid_dependency(decoder);
    } else {
        return false;
    }
    return true;
}

}  // namespace tilewright::sim
