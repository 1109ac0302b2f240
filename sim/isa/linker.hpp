// Builds a Program from a kernel: lays out variables, resolves names and inlines calls.
#pragma once

#include <deque>
#include <unordered_map>

#include "machine/address.hpp"

namespace tilewright::sim {

/// A module with its global variables in memory.
struct LoadedModule {
    std::string text;
    Module syntax;
    Target target;
    std::map<std::string_view, GlobalMemory::Allocation> globals;
    std::unordered_map<std::string_view, const Variable*> variables;

    LoadedModule(std::string ptx, GlobalMemory& memory);
    LoadedModule(const LoadedModule&) = delete;
};

class Linker {
public:
    Linker(const LoadedModule& module, const Function& kernel, const Gpu& gpu);

    Program program;
    const LoadedModule& module;
    const Gpu& gpu;

    struct Symbol {
        Space space;  // `reg` for a register; otherwise `reg` holds the variable's address
        Reg reg;
        int bits = 64;  // a 128-bit register has two rows
    };

    /// Null for a name that is not declared.
    const Symbol* find(std::string_view name);
    Reg constant(uint64_t value);
    Reg new_register(int rows = 1);
    /// A row that is filled at the start of each warp, made once for each name.
    Reg preset(const std::string& name, std::function<uint64_t(const Warp&, int)> value);

    Instruction& emit(const Statement& statement);
    /// Makes the latest instruction branch to a label, which may come later.
    void branch_to(std::string_view label, int line);
    /// The same, to the end of the current function.
    void branch_to_return();
    /// Null unless an earlier statement of this function gave the list.
    const std::vector<Operand>* branch_targets(std::string_view name) const;
    /// Continues in `callee`, whose results and parameters are the given symbols.
    void inline_call(const Statement& call, const Function& callee,
                     const std::vector<Symbol>& bound);

    /// The rows that some `wgmma` uses.
    std::set<int> wgmma_rows;
    /// Of the tcgen05 instructions so far; 0 before the first.
    int cta_group = 0;

private:
    struct Branch {
        int instruction;
        std::string_view label;
        int line;
    };
    struct Scope {
        std::unordered_map<std::string_view, Symbol> symbols;
        std::unordered_map<std::string_view, const Variable*> ranges;
        std::unordered_map<std::string_view, int> labels;
        std::vector<Branch> branches;
    };
    struct Frame {
        const Body* body;
        std::vector<Site::Line> call_lines;
        std::deque<Scope> scopes;
        std::vector<int> returns;
        std::map<std::pair<int, std::string>, int> sites;
        std::unordered_map<std::string_view, const std::vector<Operand>*> branch_targets = {};
    };

    const Body& body_of(const Function& function);
    void lay_out_parameters(const Function& kernel);
    void translate_body();
    void close_scope();
    void declare(const Variable& variable);
    Symbol make_register(const Variable& variable);
    Symbol shared_variable(const Variable& variable);
    std::vector<Site::Line> lines_of(const Statement& statement) const;
    void watch_wgmma_rows();

    std::unordered_map<const Function*, Body> bodies_;
    std::deque<Frame> frames_;
    size_t statements_ = 0;
    std::unordered_map<std::string_view, Symbol> module_symbols_;
    std::unordered_map<const Variable*, Symbol> shared_variables_;
    std::unordered_map<uint64_t, Reg> constants_;
    std::map<std::string, Reg> presets_;
};

/// Sets each instruction's rank: branches before their join, and loops before their exits.
void rank_instructions(std::vector<Instruction>& code);

}  // namespace tilewright::sim
