#include "ptx/lexer.hpp"

#include <algorithm>
#include <array>

#include "base/base.hpp"

namespace tilewright::sim {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}

}  // namespace

void Lexer::skip_blanks() {
    while (position_ < text_.size()) {
        const std::string_view rest = text_.substr(position_);
        if (rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\r' || rest[0] == '\n') {
            line_ += rest[0] == '\n';
            ++position_;
        } else if (rest.starts_with("//")) {
            position_ += std::min(rest.find('\n'), rest.size());
        } else if (rest.starts_with("/*")) {
            const size_t close = rest.find("*/", 2);
            if (close == rest.npos) throw MalformedPtx(line_, "this comment is never closed");
            line_ += std::count(rest.begin(), rest.begin() + close, '\n');
            position_ += close + 2;
        } else {
            return;
        }
    }
}

void Lexer::skip_word() {
    while (position_ < text_.size() && is_word(text_[position_])) ++position_;
}

void Lexer::skip_number() {
    skip_word();
    if (!text_.substr(position_).starts_with('.')) return;
    ++position_;
    skip_word();
    const std::string_view joint = text_.substr(position_ - 1, 2);
    if (joint == "e-" || joint == "e+" || joint == "E-" || joint == "E+") {
        ++position_;
        skip_word();
    }
}

Token Lexer::next() {
    const Token previous = token_;
    skip_blanks();
    if (position_ == text_.size()) {
        token_ = {Token::end, {}, line_};
        return previous;
    }
    const std::string_view rest = text_.substr(position_++);
    size_t start = position_ - 1;
    Token::Kind kind = Token::symbol;
    if (is_digit(rest[0])) {
        kind = Token::number;
        skip_number();
    } else if (is_word(rest[0]) || rest[0] == '%') {
        kind = Token::name;
        skip_word();
    } else if (rest[0] == '.') {
        kind = Token::modifier;
        ++start;
        for (skip_word(); text_.substr(position_).starts_with("::"); skip_word()) position_ += 2;
    } else if (rest[0] == '"') {
        const size_t close = rest.find_first_of("\"\n", 1);
        if (close == rest.npos || rest[close] != '"') {
            throw MalformedPtx(line_, "this string is never closed");
        }
        position_ += close;
        token_ = {Token::string, rest.substr(1, close - 1), line_};
        return previous;
    } else if (rest.starts_with("<<") || rest.starts_with(">>")) {
        ++position_;
    } else if (rest[0] < ' ' || rest[0] > '~') {
        throw MalformedPtx(line_, format("byte 0x%02x is not PTX text", uint8_t(rest[0])));
    }
    token_ = {kind, text_.substr(start, position_ - start), line_};
    return previous;
}

bool Lexer::accept(std::string_view symbol) {
    if (!at(symbol)) return false;
    next();
    return true;
}

bool Lexer::accept_modifier(std::string_view word) {
    if (!at(Token::modifier) || token_.text != word) return false;
    next();
    return true;
}

void Lexer::expect(std::string_view symbol) {
    if (!accept(symbol)) expected("'" + std::string(symbol) + "'");
}

std::string_view Lexer::expect(Token::Kind kind, const char* what) {
    if (!at(kind)) expected(what);
    return next().text;
}

bool Lexer::skip_block() {
    static constexpr auto matters = [] {
        std::array<bool, 256> table{};
        for (const char c : std::string_view("{}/\"\n")) table[uint8_t(c)] = true;
        return table;
    }();
    for (size_t depth = 1; depth > 0;) {
        const auto* mark = std::find_if(text_.begin() + position_, text_.end(),
                                        [](char c) { return matters[uint8_t(c)]; });
        if (mark == text_.end()) return false;
        position_ = mark - text_.begin();
        if (*mark == '\n') {
            ++line_, ++position_;
        } else if (next(); at("{") || at("}")) {
            depth += at("{") ? 1 : -1;
        }
    }
    next();
    return true;
}

void Lexer::expected(const std::string& what) const {
    const std::string word =
        (at(Token::modifier) ? "." : "") + std::string(token_.text.substr(0, 60));
    throw MalformedPtx(token_.line,
                       "expected " + what + ", found " +
                           (at(Token::end) ? "the end of the text" : "'" + word + "'"));
}

}  // namespace tilewright::sim
