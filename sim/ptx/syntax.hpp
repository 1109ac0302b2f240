// A parsed PTX module. Every string_view points into the text that was parsed.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "base/base.hpp"

namespace tilewright::sim {

/// Of braces, brackets, parentheses and calls.
inline constexpr int max_nesting = 64;

enum class Space : uint8_t { generic, global, shared, shared_cluster, local, param, reg };

struct Type {
    enum Kind : uint8_t { untyped, unsigned_int, signed_int, ieee, bfloat, predicate };

    Kind kind = untyped;
    uint8_t bits = 32;  // of one element
    uint8_t count = 1;  // 2 for f16x2 and its like

    static std::optional<Type> named(std::string_view name);

    int bytes() const { return bits * count / 8; }
    bool is_signed() const { return kind == signed_int; }
    bool is_float() const { return kind == ieee || kind == bfloat; }
    /// A register's bits above its type are arbitrary. This replaces them with zeros or the sign.
    uint64_t extend(uint64_t value) const {
        const int spare = bits >= 64 ? 0 : 64 - bits;
        return is_signed() ? uint64_t(int64_t(value << spare) >> spare) : value << spare >> spare;
    }
    bool less(uint64_t a, uint64_t b) const {
        return is_signed() ? int64_t(extend(a)) < int64_t(extend(b)) : extend(a) < extend(b);
    }
};

struct Operand {
    enum Kind : uint8_t {
        name,     // `text.component + value`, perhaps negated with `!`
        integer,  // value
        f32,      // value holds the bits
        f64,
        vector,   // {items}
        address,  // [items]
        list,     // (items)
        pair,     // items[0] | items[1]
    };

    Kind kind = integer;
    bool negated = false;
    char component = 0;
    uint64_t value = 0;
    std::string_view text = {};
    std::vector<Operand> items = {};

    bool is_sink() const { return kind == name && text == "_"; }
    /// The bits of a numeric literal as a value of `type`.
    uint64_t literal(Type type) const;
};

struct Variable {
    std::string_view name;
    int line = 0;
    Space space = Space::reg;
    Type type;
    bool external = false;
    uint64_t alignment = 1;
    uint64_t bytes = 0;
    uint64_t range = 0;  // `%r<range>` declares %r0 and so on
    std::vector<Operand> initializer;
};

/// A line of the program's source, and the call that it was inlined at.
struct SourceLine {
    int file = 0, line = 0;
    int caller = -1, depth = 0;
};

struct Statement {
    enum Kind : uint8_t { instruction, label, branch_targets, declaration, open, close };

    Kind kind = instruction;
    int line = 0;
    int source = -1;    // in Body::source_lines
    int variable = -1;  // in Body::variables
    std::string_view name = {};
    std::vector<std::string_view> modifiers = {};
    std::vector<Operand> operands = {};
    std::optional<Operand> guard = {};
};

struct Body {
    std::vector<Statement> statements;
    std::vector<Variable> variables;
    std::vector<SourceLine> source_lines;
};

struct Function {
    std::string_view name;
    bool is_kernel = false;
    std::vector<Variable> results, parameters;
    /// The module from the body's first brace on, and that brace's line.
    std::string_view body_text;
    int body_line = 0;
    std::optional<Dim3> max_threads, required_threads, required_cluster;
    uint32_t min_blocks = 1, max_registers = 0;
};

struct Module {
    std::string_view target;
    int target_line = 0;
    std::vector<Variable> variables;
    std::map<std::string_view, Function> functions;  // those with a body
    std::map<int, std::string_view> files;
};

// A module may hold megabytes of kernels that never run, so each body is parsed when it is needed.
// Both functions throw MalformedPtx or Unsupported.
Module parse_module(std::string_view text);
Body parse_body(const Function& function);

}  // namespace tilewright::sim
