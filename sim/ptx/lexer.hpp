// Splits PTX text into tokens.
#pragma once

#include <string>
#include <string_view>

namespace tilewright::sim {

struct Token {
    /// A modifier is a word after a dot, whose text leaves the dot out.
    enum Kind { end, name, modifier, number, string, symbol };

    Kind kind = end;
    std::string_view text;
    int line = 1;
};

class Lexer {
public:
    explicit Lexer(std::string_view text, int line = 1) : text_(text), line_(line) { next(); }

    const Token& peek() const { return token_; }
    bool at(Token::Kind kind) const { return token_.kind == kind; }
    bool at(std::string_view symbol) const { return at(Token::symbol) && token_.text == symbol; }

    Token next();
    bool accept(std::string_view symbol);
    bool accept_modifier(std::string_view word);
    void expect(std::string_view symbol);
    std::string_view expect(Token::Kind kind, const char* what);
    /// Passes from the '{' at hand over its '}', without making tokens. False if there is none.
    bool skip_block();
    /// The text from the symbol at hand on.
    std::string_view rest() const { return text_.substr(position_ - token_.text.size()); }
    /// Throws MalformedPtx, saying that `what` was expected in place of the next token.
    [[noreturn]] void expected(const std::string& what) const;

private:
    void skip_blanks();
    void skip_word();
    void skip_number();

    std::string_view text_;
    size_t position_ = 0;
    int line_;
    Token token_;
};

}  // namespace tilewright::sim
