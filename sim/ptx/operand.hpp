// Parses operands and the constant expressions inside them.
#pragma once

#include "ptx/lexer.hpp"
#include "ptx/syntax.hpp"

namespace tilewright::sim {

Operand parse_operand(Lexer& lexer, int depth = 0);

/// A parenthesized list, as `call` has.
Operand parse_list(Lexer& lexer);

/// An integer literal of at most `limit`.
uint64_t parse_count(Lexer& lexer, uint64_t limit = INT32_MAX);

}  // namespace tilewright::sim
