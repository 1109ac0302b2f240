// Parses a module's directives, declarations and statements.
#include <array>

#include "ptx/operand.hpp"

namespace tilewright::sim {
namespace {

constexpr uint64_t max_variable_bytes = uint64_t{1} << 36;

class Parser {
public:
    explicit Parser(std::string_view text, int line = 1) : lexer_(text, line) {}

    Module parse() {
        parse_header();
        while (!lexer_.at(Token::end)) {
            const bool external = lexer_.accept_modifier("extern");
            for (const char* linkage : {"visible", "weak", "common"})
                lexer_.accept_modifier(linkage);
            if (lexer_.accept_modifier("entry")) {
                parse_function(true);
            } else if (lexer_.accept_modifier("func")) {
                parse_function(false);
            } else if (!parse_annotation()) {
                parse_declaration(module_.variables, external);
            }
        }
        return std::move(module_);
    }

    Body parse_block() {
        int depth = 0;
        do {
            const int line = lexer_.peek().line;
            if (lexer_.accept("{")) {
                if (++depth > max_nesting) {
                    throw MalformedPtx(line, format("over %d levels of nesting", max_nesting));
                }
                body_.statements.push_back({.kind = Statement::open, .line = line});
            } else if (lexer_.accept("}")) {
                --depth;
                body_.statements.push_back({.kind = Statement::close, .line = line});
            } else if (!lexer_.at(Token::modifier)) {
                if (!lexer_.accept(";")) body_.statements.push_back(parse_statement());
            } else if (!parse_annotation()) {
                int index = body_.variables.size();
                parse_declaration(body_.variables, false);
                for (; index < int(body_.variables.size()); ++index) {
                    body_.statements.push_back(
                        {.kind = Statement::declaration, .line = line, .variable = index});
                }
            }
        } while (depth > 0);
        return std::move(body_);
    }

private:
    void parse_header() {
        if (!lexer_.accept_modifier("version")) lexer_.expected("'.version'");
        lexer_.expect(Token::number, "a version");
        if (!lexer_.accept_modifier("target")) lexer_.expected("'.target'");
        module_.target_line = lexer_.peek().line;
        module_.target = lexer_.expect(Token::name, "a target");
        while (lexer_.accept(",")) lexer_.expect(Token::name, "a target option");
        if (!lexer_.accept_modifier("address_size") || parse_count(lexer_) != 64) {
            lexer_.expected("'.address_size 64'");
        }
    }

    void skip_through(std::string_view symbol) {
        while (!lexer_.at(Token::end) && !lexer_.at(symbol)) lexer_.next();
        lexer_.expect(symbol);
    }

    /// Directives for debuggers and the optimizer.
    bool parse_annotation() {
        if (lexer_.accept_modifier("file")) {
            const int number = parse_count(lexer_);
            module_.files[number] = lexer_.expect(Token::string, "a file name");
            while (lexer_.accept(",")) parse_count(lexer_, UINT64_MAX);
        } else if (lexer_.accept_modifier("section")) {
            skip_through("}");
        } else if (lexer_.accept_modifier("pragma")) {
            skip_through(";");
        } else if (lexer_.accept_modifier("loc")) {
            parse_source_line();
        } else {
            return false;
        }
        return true;
    }

    std::array<int, 3> parse_position() {
        return {int(parse_count(lexer_)), int(parse_count(lexer_)), int(parse_count(lexer_))};
    }

    void parse_source_line() {
        const auto position = parse_position();
        int caller = -1;
        while (lexer_.accept(",")) {
            if (lexer_.expect(Token::name, "'inlined_at' or 'function_name'") == "inlined_at") {
                // This names only the nearest call; the latest `.loc` there has the outer ones.
                const auto call = parse_position();
                const auto known = latest_source_.find(call);
                caller = known == latest_source_.end() ? intern(call, -1) : known->second;
            } else {
                if (lexer_.at(Token::modifier)) lexer_.next();
                parse_operand(lexer_);
            }
        }
        latest_source_[position] = intern(position, caller);
        // Line 0 marks code that the compiler made up, which is best blamed on its neighbour.
        if (position[1] != 0) source_ = latest_source_[position];
    }

    int intern(const std::array<int, 3>& position, int caller) {
        // A finding names the outermost calls and the line itself, however deep that is.
        std::vector<SourceLine>& lines = body_.source_lines;
        if (caller >= 0 && lines[caller].depth == max_nesting) caller = lines[caller].caller;
        const int depth = caller < 0 ? 0 : lines[caller].depth + 1;
        const auto [entry, fresh] =
            sources_.try_emplace({position[0], position[1], caller}, lines.size());
        if (fresh) lines.push_back({position[0], position[1], caller, depth});
        return entry->second;
    }

    Space parse_space() {
        if (lexer_.accept_modifier("reg")) return Space::reg;
        if (lexer_.accept_modifier("param")) return Space::param;
        if (lexer_.accept_modifier("local")) return Space::local;
        if (lexer_.accept_modifier("shared")) return Space::shared;
        if (lexer_.accept_modifier("global") || lexer_.accept_modifier("const"))
            return Space::global;
        lexer_.expected("a declaration");
    }

    /// Everything before the name.
    Variable parse_variable_type() {
        Variable variable;
        variable.line = lexer_.peek().line;
        variable.space = parse_space();
        std::optional<Type> type;
        bool is_pointer = false;
        while (lexer_.at(Token::modifier)) {
            const std::string word(lexer_.next().text);
            if (word == "align") {
                const uint64_t alignment = parse_count(lexer_, 1 << 16);
                if (!std::has_single_bit(alignment)) {
                    throw MalformedPtx(variable.line, "an alignment must be a power of two");
                }
                if (!is_pointer) variable.alignment = alignment;
            } else if (word == "attribute") {
                skip_through(")");
            } else if (word == "ptr") {
                is_pointer = true;
            } else if (word == "v2" || word == "v4" || word.ends_with("ref")) {
                throw Unsupported(
                    format("a .%s variable, PTX line %d", word.c_str(), variable.line));
            } else if (!is_pointer && !(type = Type::named(word))) {
                throw MalformedPtx(variable.line, "'." + word + "' is not a type");
            }
        }
        if (!type) lexer_.expected("a type");
        variable.type = *type;
        variable.bytes = std::max(1, type->bytes());
        variable.alignment = std::max(variable.alignment, variable.bytes);
        return variable;
    }

    static void flatten(const Operand& operand, std::vector<Operand>& values) {
        if (operand.kind != Operand::vector) return values.push_back(operand);
        for (const Operand& item : operand.items) flatten(item, values);
    }

    Variable parse_declarator(Variable variable) {
        const uint64_t element = variable.bytes;
        variable.name = lexer_.expect(Token::name, "a name");
        if (lexer_.accept("<")) {
            variable.range = parse_count(lexer_);
            lexer_.expect(">");
        }
        while (lexer_.accept("[")) {
            const uint64_t limit = max_variable_bytes / std::max(variable.bytes, element);
            variable.bytes *= lexer_.at("]") ? 0 : parse_count(lexer_, limit);
            lexer_.expect("]");
        }
        if (lexer_.accept("=")) flatten(parse_operand(lexer_), variable.initializer);
        const uint64_t initialized = element * variable.initializer.size();
        if (variable.bytes == 0) variable.bytes = initialized;
        if (initialized > variable.bytes)
            throw MalformedPtx(variable.line, "too many initializers");
        return variable;
    }

    void parse_declaration(std::vector<Variable>& variables, bool external) {
        Variable common = parse_variable_type();
        common.external = external;
        do {
            variables.push_back(parse_declarator(common));
        } while (lexer_.accept(","));
        lexer_.expect(";");
    }

    std::vector<Variable> parse_parameters() {
        std::vector<Variable> parameters;
        if (!lexer_.accept("(") || lexer_.accept(")")) return parameters;
        do {
            parameters.push_back(parse_declarator(parse_variable_type()));
        } while (lexer_.accept(","));
        lexer_.expect(")");
        return parameters;
    }

    Dim3 parse_extents() {
        const int line = lexer_.peek().line;
        Dim3 extents{uint32_t(parse_count(lexer_, 1024))};
        if (lexer_.accept(",")) extents.y = parse_count(lexer_, 1024);
        if (lexer_.accept(",")) extents.z = parse_count(lexer_, 1024);
        if (extents.count() == 0) throw MalformedPtx(line, "an extent must be at least 1");
        return extents;
    }

    void parse_tuning(Function& function) {
        while (lexer_.at(Token::modifier)) {
            if (lexer_.accept_modifier("maxntid")) {
                function.max_threads = parse_extents();
            } else if (lexer_.accept_modifier("reqntid")) {
                function.required_threads = parse_extents();
            } else if (lexer_.accept_modifier("reqnctapercluster")) {
                function.required_cluster = parse_extents();
            } else if (lexer_.accept_modifier("minnctapersm")) {
                function.min_blocks = parse_extents().x;
            } else if (lexer_.accept_modifier("maxnreg")) {
                function.max_registers = parse_extents().x;
            } else if (lexer_.accept_modifier("maxclusterrank")) {
                parse_extents();
            } else if (lexer_.accept_modifier("blocksareclusters")) {
                throw Unsupported(format(".blocksareclusters, PTX line %d", lexer_.peek().line));
            } else if (!lexer_.accept_modifier("explicitcluster") &&
                       !lexer_.accept_modifier("noreturn") && !parse_annotation()) {
                lexer_.expected("'{'");
            }
        }
    }

    void parse_function(bool is_kernel) {
        Function function;
        function.is_kernel = is_kernel;
        function.results = parse_parameters();
        function.name = lexer_.expect(Token::name, "the function's name");
        function.parameters = parse_parameters();
        parse_tuning(function);
        if (lexer_.accept(";")) return;
        if (!lexer_.at("{")) lexer_.expected("'{'");
        function.body_text = lexer_.rest();
        function.body_line = lexer_.peek().line;
        // Parsing a body that is never closed finds the line where it goes wrong.
        if (!lexer_.skip_block()) parse_body(function);
        const std::string_view name = function.name;
        module_.functions[name] = std::move(function);
    }

    Statement parse_statement() {
        Statement statement{.line = lexer_.peek().line, .source = source_};
        if (lexer_.accept("@")) {
            statement.guard = Operand{.kind = Operand::name, .negated = lexer_.accept("!")};
            statement.guard->text = lexer_.expect(Token::name, "a predicate");
        }
        statement.name = lexer_.expect(Token::name, "an instruction");
        if (lexer_.accept(":")) {
            statement.kind = Statement::label;
            if (lexer_.accept_modifier("callprototype")) skip_through(";");
            if (!lexer_.accept_modifier("branchtargets")) return statement;
            statement.kind = Statement::branch_targets;
        }
        while (lexer_.at(Token::modifier)) statement.modifiers.push_back(lexer_.next().text);
        if (lexer_.accept(";")) return statement;
        do {
            const bool is_list = statement.name == "call" && lexer_.at("(");
            statement.operands.push_back(is_list ? parse_list(lexer_) : parse_operand(lexer_));
        } while (lexer_.accept(","));
        lexer_.expect(";");
        return statement;
    }

    Lexer lexer_;
    Module module_;
    Body body_;
    int source_ = -1;
    std::map<std::array<int, 3>, int> sources_;        // by file, line and caller
    std::map<std::array<int, 3>, int> latest_source_;  // by file, line and column
};

}  // namespace

Module parse_module(std::string_view text) { return Parser(text).parse(); }

Body parse_body(const Function& function) {
    return Parser(function.body_text, function.body_line).parse_block();
}

}  // namespace tilewright::sim
