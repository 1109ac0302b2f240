#include "isa/linker.hpp"

#include <cxxabi.h>

#include <charconv>
#include <cstring>

#include "isa/decoder.hpp"

namespace tilewright::sim {
namespace {

constexpr size_t max_instructions = 1 << 21;
constexpr const char* too_long = "a kernel of over 2^21 instructions, once its calls are inlined";
constexpr int max_rows = 1 << 20;
constexpr uint64_t max_local_bytes = 512 << 10, max_parameter_bytes = 32764;

std::string demangle(std::string_view symbol) {
    std::string name(symbol);
    char* plain = name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), {}, {}, {}) : nullptr;
    if (plain) name = plain;
    std::free(plain);
    constexpr int longest = 200;
    return format("%.*s%s", longest, name.c_str(), name.size() > longest ? "..." : "");
}

/// Places a variable at the end of a space that already has `used` bytes after `base`.
uint32_t append(const Variable& variable, uint32_t& used, uint64_t limit, uint32_t base = 0) {
    const uint64_t offset = round_up(base + used, variable.alignment);
    if (offset - base + variable.bytes > limit) {
        throw MalformedPtx(variable.line, format("'%s' takes its state space over %lu bytes",
                                                 std::string(variable.name).c_str(), limit));
    }
    used = offset - base + variable.bytes;
    return offset;
}

}  // namespace

LoadedModule::LoadedModule(std::string ptx, GlobalMemory& memory)
    : text(std::move(ptx)), syntax(parse_module(text)) {
    const std::optional<Target> parsed = Target::parse(syntax.target);
    if (!parsed) throw MalformedPtx(syntax.target_line, "unknown target");
    target = *parsed;
    for (const Variable& variable : syntax.variables) {
        variables.emplace(variable.name, &variable);
        if (variable.space != Space::global || variable.external) continue;
        void* data = memory.allocate_zeros(variable.bytes, GlobalMemory::device);
        if (!data) throw MalformedPtx(variable.line, "the variable does not fit in device memory");
        globals[variable.name] = {uint64_t(data), variable.bytes};
    }
    for (const Variable& variable : syntax.variables) {
        if (!globals.contains(variable.name)) continue;
        auto* next = reinterpret_cast<uint8_t*>(globals[variable.name].address);
        if (variable.bytes > globals[variable.name].size) {
            throw MalformedPtx(variable.line, "the variable is declared twice");
        }
        for (const Operand& item : variable.initializer) {
            // A function's address stays null; calls through pointers are refused anyway.
            const auto named = globals.find(item.text);
            const uint64_t value =
                item.literal(variable.type) + (named == globals.end() ? 0 : named->second.address);
            std::memcpy(next, &value, std::min(variable.type.bytes(), 8));
            next += variable.type.bytes();
        }
    }
}

Linker::Linker(const LoadedModule& module, const Function& kernel, const Gpu& gpu)
    : module(module), gpu(gpu) {
    program.name = demangle(kernel.name);
    frames_.push_back({&body_of(kernel), {}, {{}}, {}, {}});
    lay_out_parameters(kernel);
    translate_body();
    emit({.line = body_of(kernel).statements.back().line, .name = "exit"}).target =
        Instruction::exits;
    watch_wgmma_rows();
    rank_instructions(program.code);
}

const Body& Linker::body_of(const Function& function) {
    const auto [entry, fresh] = bodies_.try_emplace(&function);
    if (fresh) entry->second = parse_body(function);
    return entry->second;
}

void Linker::lay_out_parameters(const Function& kernel) {
    for (const Variable& parameter : kernel.parameters) {
        const uint32_t offset = append(parameter, program.parameter_bytes, max_parameter_bytes);
        program.parameters.push_back({offset, uint32_t(parameter.bytes)});
        frames_.back().scopes.back().symbols[parameter.name] = {
            Space::param, constant(parameter_window + offset)};
    }
}

void Linker::translate_body() {
    Frame& frame = frames_.back();
    for (const Statement& statement : frame.body->statements) {
        // Calls can multiply without end even where they come to no instructions.
        if (++statements_ > 2 * max_instructions) throw Unsupported(too_long);
        switch (statement.kind) {
            case Statement::open:
                frame.scopes.emplace_back();
                break;
            case Statement::close:
                close_scope();
                break;
            case Statement::declaration:
                declare(frame.body->variables[statement.variable]);
                break;
            case Statement::label:
                if (!frame.scopes.back()
                         .labels.emplace(statement.name, program.code.size())
                         .second) {
                    throw MalformedPtx(statement.line, "this label is defined twice");
                }
                break;
            case Statement::branch_targets:
                frame.branch_targets[statement.name] = &statement.operands;
                break;
            case Statement::instruction:
                decode(*this, statement);
                break;
        }
    }
    for (const int branch : frame.returns) program.code[branch].target = program.code.size();
}

void Linker::close_scope() {
    std::deque<Scope>& scopes = frames_.back().scopes;
    const Scope scope = std::move(scopes.back());
    scopes.pop_back();
    for (const Branch& branch : scope.branches) {
        if (const auto label = scope.labels.find(branch.label); label != scope.labels.end()) {
            program.code[branch.instruction].target = label->second;
        } else if (scopes.size() > 1) {
            scopes.back().branches.push_back(branch);
        } else {
            throw MalformedPtx(branch.line,
                               "there is no label '" + std::string(branch.label) + "'");
        }
    }
}

void Linker::declare(const Variable& variable) {
    Scope& scope = frames_.back().scopes.back();
    if (variable.range) {
        scope.ranges.emplace(variable.name, &variable);
    } else if (variable.space == Space::reg) {
        scope.symbols[variable.name] = make_register(variable);
    } else if (variable.space == Space::shared) {
        scope.symbols[variable.name] = shared_variable(variable);
    } else if (variable.space == Space::global) {
        throw Unsupported(
            format("a global variable inside a function, PTX line %d", variable.line));
    } else {
        const uint32_t offset = append(variable, program.local_bytes, max_local_bytes);
        scope.symbols[variable.name] = {Space::local, constant(offset)};
    }
}

Linker::Symbol Linker::make_register(const Variable& variable) {
    if (program.rows > max_rows) throw MalformedPtx(variable.line, "over 2^20 registers");
    return {Space::reg, new_register(variable.type.bits == 128 ? 2 : 1), variable.type.bits};
}

Linker::Symbol Linker::shared_variable(const Variable& variable) {
    // A function that is inlined twice still has one copy of its shared variables.
    if (shared_variables_.contains(&variable)) return shared_variables_[&variable];
    Reg address;
    if (variable.external) {
        program.dynamic_shared_alignment =
            std::max<uint32_t>(program.dynamic_shared_alignment, variable.alignment);
        address = preset("dynamic shared", [](const Warp& warp, int) {
            return warp.block.address_of(warp.cluster.launch.dynamic_shared_start());
        });
    } else {
        const uint32_t base =
            gpu.reserved_shared_bytes() + program.shared_gaps.size() * Program::gap_bytes;
        const uint32_t offset =
            append(variable, program.static_shared_bytes, gpu.max_shared_bytes, base);
        if (program.shared_gaps.size() < Program::max_gaps)
            program.shared_gaps.push_back(offset + variable.bytes);
        address = preset(format("shared %u", offset),
                         [offset](const Warp& warp, int) { return warp.block.address_of(offset); });
    }
    return shared_variables_[&variable] = {Space::shared, address};
}

const Linker::Symbol* Linker::find(std::string_view name) {
    std::deque<Scope>& scopes = frames_.back().scopes;
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
        if (const auto known = scope->symbols.find(name); known != scope->symbols.end()) {
            return &known->second;
        }
        // %r12 may be of the range %r1 or of %r.
        for (size_t digits = 1; digits < std::min<size_t>(name.size(), 20); ++digits) {
            uint64_t number = 0;
            if (std::from_chars(name.end() - digits, name.end(), number).ptr != name.end()) break;
            const auto range = scope->ranges.find(name.substr(0, name.size() - digits));
            if (range != scope->ranges.end() && number < range->second->range) {
                return &(scope->symbols[name] = make_register(*range->second));
            }
        }
    }
    if (module_symbols_.contains(name)) return &module_symbols_[name];
    if (const auto global = module.globals.find(name); global != module.globals.end()) {
        return &(module_symbols_[name] = {Space::global, constant(global->second.address)});
    }
    const auto variable = module.variables.find(name);
    if (variable == module.variables.end() || variable->second->space != Space::shared)
        return nullptr;
    return &(module_symbols_[name] = shared_variable(*variable->second));
}

Reg Linker::constant(uint64_t value) {
    const auto [entry, fresh] = constants_.try_emplace(value, Reg{~int(constants_.size())});
    if (fresh) program.constants.resize(program.constants.size() + warp_size, value);
    return entry->second;
}

Reg Linker::new_register(int rows) { return {(program.rows += rows) - rows}; }

Reg Linker::preset(const std::string& name, std::function<uint64_t(const Warp&, int)> value) {
    const auto [entry, fresh] = presets_.try_emplace(name);
    if (fresh) program.presets.push_back({entry->second = new_register(), std::move(value)});
    return entry->second;
}

std::vector<Site::Line> Linker::lines_of(const Statement& statement) const {
    const Frame& frame = frames_.back();
    std::vector<Site::Line> lines = frame.call_lines;
    if (statement.source < 0) lines.push_back({{}, statement.line});
    for (int index = statement.source; index >= 0;) {
        const SourceLine& source = frame.body->source_lines[index];
        const auto file = module.syntax.files.find(source.file);
        lines.insert(lines.begin() + frame.call_lines.size(),
                     {file == module.syntax.files.end() ? "?" : file->second, source.line});
        index = source.caller;
    }
    return lines;
}

Instruction& Linker::emit(const Statement& statement) {
    if (program.code.size() == max_instructions) throw Unsupported(too_long);
    std::string name(statement.name);
    for (const std::string_view modifier : statement.modifiers) (name += '.') += modifier;
    const int where = statement.source < 0 ? -statement.line : statement.source;
    const auto [site, fresh] =
        frames_.back().sites.try_emplace({where, name}, program.sites.size());
    if (fresh) program.sites.push_back({name, statement.line, lines_of(statement)});
    program.code.emplace_back().site = site->second;
    return program.code.back();
}

void Linker::branch_to(std::string_view label, int line) {
    frames_.back().scopes.back().branches.push_back({int(program.code.size()) - 1, label, line});
}

void Linker::branch_to_return() {
    if (frames_.size() == 1) {
        program.code.back().target = Instruction::exits;
    } else {
        frames_.back().returns.push_back(program.code.size() - 1);
    }
}

const std::vector<Operand>* Linker::branch_targets(std::string_view name) const {
    const auto& lists = frames_.back().branch_targets;
    return lists.contains(name) ? lists.at(name) : nullptr;
}

void Linker::inline_call(const Statement& call, const Function& callee,
                         const std::vector<Symbol>& bound) {
    const Body* body = &body_of(callee);
    for (const Frame& frame : frames_) {
        if (frame.body == body) throw Refused{"recursion"};
    }
    if (frames_.size() > max_nesting) throw Refused{format("over %d nested calls", max_nesting)};
    Scope scope;
    auto symbol = bound.begin();
    for (const Variable& result : callee.results) scope.symbols[result.name] = *symbol++;
    for (const Variable& parameter : callee.parameters) scope.symbols[parameter.name] = *symbol++;
    frames_.push_back({body, lines_of(call), {scope}, {}, {}});
    translate_body();
    frames_.pop_back();
}

void Linker::watch_wgmma_rows() {
    for (size_t known = 0; known != wgmma_rows.size();) {
        known = wgmma_rows.size();
        for (const Instruction& copy : program.code) {
            if (copy.is_copy && !copy.reads.empty() && wgmma_rows.contains(copy.reads[0])) {
                wgmma_rows.insert(copy.writes.begin(), copy.writes.end());
            }
        }
    }
    // A value may also be computed in one register and then copied to its place.
    std::set<int> sources;
    for (const Instruction& copy : program.code) {
        if (copy.is_copy && !copy.writes.empty() && wgmma_rows.contains(copy.writes[0]))
            sources.insert(copy.reads.begin(), copy.reads.end());
    }
    wgmma_rows.insert(sources.upper_bound(0), sources.end());
    const auto unwatched = [&](int row) { return !wgmma_rows.contains(row); };
    for (Instruction& instruction : program.code) {
        std::erase_if(instruction.reads, unwatched);
        std::erase_if(instruction.writes, unwatched);
    }
}

}  // namespace tilewright::sim
