#include "ptx/operand.hpp"

#include <charconv>

namespace tilewright::sim {
namespace {

Operand parse_number(Lexer& lexer) {
    if (!lexer.at(Token::number)) lexer.expected("an operand");
    std::string_view digits = lexer.peek().text;
    Operand result;
    std::from_chars_result parsed{};
    if (digits.find('.') != digits.npos) {
        double value = 0;
        parsed = std::from_chars(digits.begin(), digits.end(), value);
        result = {.kind = Operand::f64, .value = std::bit_cast<uint64_t>(value)};
    } else {
        const int prefix = digits.size() > 2 && digits[0] == '0' ? digits[1] | 0x20 : 0;
        int base = digits[0] == '0' ? 8 : 10;
        if (prefix == 'x' || prefix == 'f' || prefix == 'd' || prefix == 'b') {
            base = prefix == 'b' ? 2 : 16;
            digits.remove_prefix(2);
        }
        if (prefix == 'f') result.kind = Operand::f32;
        if (prefix == 'd') result.kind = Operand::f64;
        if (digits.ends_with('U')) digits.remove_suffix(1);
        parsed = std::from_chars(digits.begin(), digits.end(), result.value, base);
    }
    if (parsed.ec != std::errc{} || parsed.ptr != digits.end()) lexer.expected("a 64-bit number");
    lexer.next();
    return result;
}

void check_depth(const Lexer& lexer, int depth) {
    if (depth > max_nesting) lexer.expected(format("at most %d levels of nesting", max_nesting));
}

Operand parse_expression(Lexer& lexer, int depth, int weakest = 1);

Operand parse_unary(Lexer& lexer, int depth) {
    check_depth(lexer, depth);
    if (lexer.accept("+")) return parse_unary(lexer, depth + 1);
    if (lexer.accept("~")) return {.value = ~parse_unary(lexer, depth + 1).value};
    if (lexer.accept("-")) {
        Operand result = parse_unary(lexer, depth + 1);
        const int sign = result.kind == Operand::f32 ? 31 : 63;
        result.value =
            result.kind == Operand::integer ? -result.value : result.value ^ uint64_t { 1 } << sign;
        return result;
    }
    if (!lexer.accept("(")) return parse_number(lexer);
    Operand result = parse_expression(lexer, depth + 1);
    lexer.expect(")");
    return result;
}

int binding_strength(const Lexer& lexer) {
    if (!lexer.at(Token::symbol)) return 0;
    if (lexer.at("*") || lexer.at("/")) return 6;
    if (lexer.at("+") || lexer.at("-")) return 5;
    if (lexer.at("<<") || lexer.at(">>")) return 4;
    return lexer.at("&") ? 3 : lexer.at("^") ? 2 : lexer.at("|") ? 1 : 0;
}

uint64_t apply(const Token& operation, uint64_t a, uint64_t b) {
    switch (operation.text[0]) {
        case '*':
            return a * b;
        case '+':
            return a + b;
        case '-':
            return a - b;
        case '<':
            return a << b % 64;
        case '>':
            return int64_t(a) >> b % 64;
        case '&':
            return a & b;
        case '^':
            return a ^ b;
        case '|':
            return a | b;
        default:
            if (b == 0) throw MalformedPtx(operation.line, "division by zero");
            return int64_t(b) == -1 ? -a : int64_t(a) / int64_t(b);
    }
}

Operand parse_expression(Lexer& lexer, int depth, int weakest) {
    Operand left = parse_unary(lexer, depth);
    for (int strength = 0; (strength = binding_strength(lexer)) >= weakest;) {
        const Token operation = lexer.next();
        const Operand right = parse_expression(lexer, depth + 1, strength + 1);
        if (left.kind != Operand::integer || right.kind != Operand::integer) {
            throw Unsupported(format("arithmetic on float literals, PTX line %d", operation.line));
        }
        left.value = apply(operation, left.value, right.value);
    }
    return left;
}

Operand parse_items(Lexer& lexer, Operand::Kind kind, std::string_view close, int depth) {
    Operand result{.kind = kind};
    if (kind == Operand::list && lexer.accept(close)) return result;
    do {
        result.items.push_back(parse_operand(lexer, depth + 1));
    } while (lexer.accept(","));
    lexer.expect(close);
    return result;
}

Operand parse_name(Lexer& lexer) {
    Operand result{.kind = Operand::name, .negated = lexer.accept("!")};
    result.text = lexer.expect(Token::name, "a name");
    if (result.text == "generic" && lexer.accept("(")) {
        result.text = lexer.expect(Token::name, "a variable");
        lexer.expect(")");
    }
    if (lexer.at(Token::modifier) && lexer.peek().text.size() == 1) {
        result.component = lexer.next().text[0];
    }
    if (lexer.at("+") || lexer.at("-")) result.value = parse_expression(lexer, 0).value;
    return result;
}

}  // namespace

Operand parse_operand(Lexer& lexer, int depth) {
    check_depth(lexer, depth);
    if (lexer.accept("{")) return parse_items(lexer, Operand::vector, "}", depth);
    if (lexer.accept("[")) return parse_items(lexer, Operand::address, "]", depth);
    if (!lexer.at(Token::name) && !lexer.at("!")) return parse_expression(lexer, depth);
    Operand first = parse_name(lexer);
    if (!lexer.accept("|")) return first;
    return {.kind = Operand::pair, .items = {first, parse_name(lexer)}};
}

Operand parse_list(Lexer& lexer) {
    lexer.expect("(");
    return parse_items(lexer, Operand::list, ")", 0);
}

uint64_t parse_count(Lexer& lexer, uint64_t limit) {
    if (!lexer.at(Token::number)) lexer.expected("an integer");
    const int line = lexer.peek().line;
    const Operand count = parse_number(lexer);
    if (count.kind != Operand::integer || count.value > limit) {
        throw MalformedPtx(line, format("expected an integer of at most %lu", limit));
    }
    return count.value;
}

uint64_t Operand::literal(Type type) const {
    if (kind == f64 && type.bits == 32) {
        return std::bit_cast<uint32_t>(float(std::bit_cast<double>(value)));
    }
    if (kind == f32 && type.bits == 64) {
        return std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(value))));
    }
    return type.kind == Type::predicate ? value != 0 : value;
}

std::optional<Type> Type::named(std::string_view name) {
    if (name == "pred") return Type{predicate, 1};
    const uint8_t count = name.ends_with("16x2") ? 2 : 1;
    if (count == 2) name.remove_suffix(2);
    if (name == "bf16") return Type{bfloat, 16, count};
    if (name == "b128") return Type{untyped, 128};
    if (name.empty()) return {};
    const size_t letter = std::string_view("busf").find(name[0]);  // in the order of Kind
    const std::string_view width = name.substr(1);
    const uint8_t bits = width == "8" ? 8 : width == "16" ? 16 : width == "32" ? 32 : 64;
    if (letter == name.npos || (bits == 64 && width != "64") || name == "f8") return {};
    return Type{Kind(letter), bits, count};
}

}  // namespace tilewright::sim
