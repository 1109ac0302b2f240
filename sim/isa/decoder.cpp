#include "isa/decoder.hpp"

#include <algorithm>
#include <utility>

namespace tilewright::sim {

Decoder::Decoder(Linker& linker, const Statement& statement)
    : linker(linker), statement(statement), modifiers_(statement.modifiers) {}

bool Decoder::take(std::string_view modifier) { return take_any({modifier}) == 0; }

int Decoder::take_any(Words choices) {
    for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
        const auto* choice = std::find(choices.begin(), choices.end(), *modifier);
        if (choice == choices.end()) continue;
        modifiers_.erase(modifier);
        return choice - choices.begin();
    }
    return -1;
}

int Decoder::require(Words choices) {
    const int choice = take_any(choices);
    if (choice < 0) refuse();
    return choice;
}

void Decoder::ignore(Words modifiers) {
    while (take_any(modifiers) >= 0) continue;
}

std::string_view Decoder::take_if(bool (*matches)(std::string_view)) {
    const auto modifier = std::find_if(modifiers_.begin(), modifiers_.end(), matches);
    if (modifier == modifiers_.end()) return {};
    const std::string_view word = *modifier;
    modifiers_.erase(modifier);
    return word;
}

std::optional<Type> Decoder::take_optional_type() {
    return Type::named(
        take_if([](std::string_view word) { return Type::named(word).has_value(); }));
}

Type Decoder::take_type(int most_bits) {
    const std::optional<Type> type = take_optional_type();
    if (!type || type->bits > most_bits) refuse();
    return *type;
}

Type Decoder::take_integer_type() {
    const Type type = take_type();
    if (type.is_float() || type.count != 1) refuse();
    return type;
}

bool Decoder::is_floating() const {
    return std::any_of(modifiers_.begin(), modifiers_.end(), [](std::string_view word) {
        return word == "f32x2" || Type::named(word).value_or(b32).is_float();
    });
}

Space Decoder::take_space() {
    constexpr Space spaces[] = {Space::generic, Space::global,         Space::global, Space::shared,
                                Space::shared,  Space::shared_cluster, Space::local,  Space::param,
                                Space::param,   Space::param};
    return spaces[1 + take_any({"global", "const", "shared", "shared::cta", "shared::cluster",
                                "local", "param", "param::entry", "param::func"})];
}

int Decoder::take_vector_length() { return 1 << (1 + take_any({"v2", "v4", "v8"})); }

std::optional<Rounding> Decoder::take_rounding() {
    const int choice = take_any({"rn", "rz", "rm", "rp", "rna"});
    return choice < 0 ? std::nullopt : std::optional(Rounding(choice));
}

bool Decoder::take_cache_hints() {
    const bool has_policy = take("L2::cache_hint");
    const auto is_hint = [](std::string_view word) {
        return word.starts_with("L1::") || word.starts_with("L2::");
    };
    while (!take_if(is_hint).empty()) continue;
    return has_policy;
}

const Operand& Decoder::peek() const {
    if (!has_next()) malformed("too few operands");
    return statement.operands[used_];
}

const Operand& Decoder::next() {
    const Operand& operand = peek();
    ++used_;
    return operand;
}

const Linker::Symbol& Decoder::symbol(const Operand& operand) {
    const std::string name(operand.text);
    if (const Linker::Symbol* symbol = linker.find(operand.text)) return *symbol;
    if (linker.module.syntax.functions.contains(name)) refuse("the address of a function");
    if (linker.module.variables.contains(name))
        refuse("'" + name + "', which is in another module");
    malformed("'" + name + "' is not declared");
}

Reg Decoder::source(const Operand& operand, Type type) {
    if (operand.kind == Operand::vector && operand.items.size() == 1) {
        return source(operand.items[0], type);
    }
    if (operand.kind > Operand::f64) malformed("expected a register or a number");
    if (operand.kind != Operand::name) return linker.constant(operand.literal(type));
    const bool is_declared = linker.find(operand.text) != nullptr;
    const std::optional<Reg> special =
        is_declared ? std::nullopt : special_register(*this, operand);
    const Reg reg = special ? *special : symbol(operand).reg;
    if (!special && operand.component) refuse("a component of a vector register");
    reads_.push_back(reg.row);
    if (!operand.negated && operand.value == 0) return reg;
    const Reg adjusted = linker.new_register();
    const uint64_t flip = operand.negated, offset = operand.value;
    lanewise(
        adjusted, [=](uint64_t a) { return (a ^ flip) + offset; }, reg);
    return adjusted;
}

Reg Decoder::destination(const Operand& operand) {
    if (operand.kind == Operand::vector && operand.items.size() == 1) {
        return destination(operand.items[0]);
    }
    if (operand.is_sink()) return {};
    if (operand.kind != Operand::name || symbol(operand).space != Space::reg) {
        malformed("the destination must be a register");
    }
    writes_.push_back(symbol(operand).reg.row);
    return {writes_.back()};
}

std::pair<Reg, Reg> Decoder::destination_pair() {
    const Operand& operand = next();
    if (operand.kind != Operand::pair) return {destination(operand), {}};
    return {destination(operand.items[0]), destination(operand.items[1])};
}

std::vector<Reg> Decoder::registers(size_t count, Type type, bool written) {
    const Operand& operand = next();
    const bool is_vector = operand.kind == Operand::vector;
    if ((is_vector ? operand.items.size() : 1) != count) {
        malformed(format("expected a vector of %zu", count));
    }
    std::vector<Reg> rows;
    for (size_t i = 0; i < count; ++i) {
        const Operand& item = is_vector ? operand.items[i] : operand;
        rows.push_back(written ? destination(item) : source(item, type));
        if (type.bits < 128) continue;
        if (item.kind != Operand::name || item.value || item.negated || symbol(item).bits != 128) {
            malformed("expected a .b128 register");
        }
        rows.push_back({rows.back().row + 1});
    }
    return rows;
}

std::vector<Reg> Decoder::sources(size_t count, Type type) { return registers(count, type, false); }

std::vector<Reg> Decoder::destinations(size_t count, Type type) {
    return registers(count, type, true);
}

Address Decoder::address(Space space, const Operand& operand) {
    if (operand.kind != Operand::address) malformed("expected an address in brackets");
    Operand base = operand.items[0];
    Address result{space, {}, std::exchange(base.value, 0)};
    result.base = source(base, b64);
    if (const auto* named = linker.find(base.text); named && space == Space::generic) {
        if (named->space != Space::reg) result.space = named->space;
    }
    return result;
}

int64_t Decoder::immediate() {
    const Operand& operand = next();
    if (operand.kind != Operand::integer) malformed("expected an integer constant");
    return operand.value;
}

Instruction& Decoder::emit(Run run) {
    Instruction& instruction = linker.emit(statement);
    instruction.run = std::move(run);
    instruction.reads = reads_;
    instruction.writes = writes_;
    if (statement.guard) {
        const Linker::Symbol* guard = linker.find(statement.guard->text);
        if (!guard || guard->bits != 1) malformed("the guard must be a predicate register");
        instruction.guard = guard->reg;
        instruction.guard_negated = statement.guard->negated;
    }
    return instruction;
}

Instruction& Decoder::emit_aligned(Run run) {
    ignore({"sync", "aligned"});
    Instruction& instruction = emit(std::move(run));
    instruction.gather = Gather::whole_warp;
    return instruction;
}

Instruction& Decoder::emit_for_full_warp(Run run) {
    return emit_aligned([run = std::move(run)](Warp& warp, Mask lanes) {
        if (lanes == all_lanes) return run(warp, lanes);
        warp.report(Fault::invalid_operation, first_lane(lanes),
                    format("it needs all 32 lanes of the warp, but has only 0x%08x", lanes));
    });
}

void Decoder::malformed(const std::string& message) const {
    throw MalformedPtx(statement.line, std::string(opcode()) + ": " + message);
}

void Decoder::require_target(bool available, const char* targets) const {
    if (!available) malformed("this needs " + (targets + (", not " + linker.module.target.text())));
}

void decode(Linker& linker, const Statement& statement) {
    Decoder decoder(linker, statement);
    const size_t start = linker.program.code.size();
    try {
        constexpr bool (*families[])(Decoder&) = {
            decode_move,     decode_float,     decode_integer, decode_bits,    decode_compare,
            decode_convert,  decode_control,   decode_memory,  decode_barrier, decode_warp_exchange,
            decode_mbarrier, decode_copy,      decode_mma,     decode_wgmma,   decode_matrix_move,
            decode_tcgen05,  decode_tensor_map};
        const bool known = std::any_of(std::begin(families), std::end(families),
                                       [&](const auto family) { return family(decoder); });
        if (!known || decoder.has_modifiers_left()) decoder.refuse();
        if (decoder.has_next()) decoder.refuse(format("%zu operands", decoder.operand_count()));
    } catch (const Refused& refused) {
        // Whatever was emitted stays, since branches may refer to it, but it stops the kernel.
        decoder.emit({});
        for (size_t pc = start; pc < linker.program.code.size(); ++pc) {
            linker.program.code[pc].gather = Gather::nobody;
            linker.program.code[pc].run = [refused](Warp& warp, Mask) {
                warp.refuse(refused.what);
            };
        }
    }
}

}  // namespace tilewright::sim
