// Short strings that constant expressions can build and read.
#pragma once

#include "tilewright/target/check.hpp"

namespace tilewright::detail {

/// An atom's id or an opcode.
struct Text {
    static constexpr int capacity = 127;
    char chars[capacity + 1] = {};
    int length = 0;

    TILEWRIGHT_CONSTEXPR const char* c_str() const { return chars; }

    /// Appends strings, characters and non-negative integers.
    template <class... Parts>
    TILEWRIGHT_CONSTEXPR Text& append(Parts... parts) {
        (put(parts), ...);
        return *this;
    }

private:
    TILEWRIGHT_CONSTEXPR void put(char c) {
        TILEWRIGHT_CHECK(length < capacity, "a Text holds at most 127 characters");
        chars[length++] = c;
    }
    TILEWRIGHT_CONSTEXPR void put(const char* text) {
        while (*text) put(*text++);
    }
    TILEWRIGHT_CONSTEXPR void put(int number) {
        if (number >= 10) put(number / 10);
        put(char('0' + number % 10));
    }
};

inline constexpr int64_t largest_index = int64_t(1) << 62;

TILEWRIGHT_CONSTEXPR bool is_digit(char c) { return c >= '0' && c <= '9'; }
TILEWRIGHT_CONSTEXPR bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
TILEWRIGHT_CONSTEXPR char lower(char c) { return c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c; }

/// A range of characters that someone else owns.
struct Span {
    const char* begin;
    const char* end;

    TILEWRIGHT_CONSTEXPR Span(const char* first, const char* last) : begin(first), end(last) {}
    TILEWRIGHT_CONSTEXPR Span(const char* text) : begin(text), end(text) {
        while (*end) ++end;
    }

    TILEWRIGHT_CONSTEXPR bool empty() const { return begin == end; }

    /// Drops `prefix`, in any letter case, if the text starts with it.
    TILEWRIGHT_CONSTEXPR bool take(const char* prefix) {
        const char* at = begin;
        for (; *prefix; ++prefix, ++at) {
            if (at == end || lower(*at) != lower(*prefix)) return false;
        }
        begin = at;
        return true;
    }

    TILEWRIGHT_CONSTEXPR bool is(const char* word) const {
        Span rest = *this;
        return rest.take(word) && rest.empty();
    }

    /// Removes and returns the text up to the next `separator`, which is dropped.
    TILEWRIGHT_CONSTEXPR Span take_until(char separator) {
        Span head(begin, begin);
        while (head.end != end && *head.end != separator) ++head.end;
        begin = head.end == end ? end : head.end + 1;
        return head;
    }

    /// Removes a leading decimal number. Gives -1 if there is none, or it is over 2^62.
    TILEWRIGHT_CONSTEXPR int64_t take_number() {
        const char* const first = begin;
        int64_t number = 0;
        for (; !empty() && is_digit(*begin); ++begin) {
            const int digit = *begin - '0';
            if (number > (largest_index - digit) / 10) return -1;
            number = number * 10 + digit;
        }
        return begin != first ? number : -1;
    }
};

/// A string literal as a template argument.
template <int size>
struct Literal {
    char chars[size] = {};

    TILEWRIGHT_CONSTEXPR Literal(const char (&text)[size]) {
        for (int i = 0; i < size; ++i) chars[i] = text[i];
    }
};

/// `Source::text` as a plain array, which is all that the "C" constraint of inline asm accepts.
template <class Source, class = decltype(indices<Source::text.length>())>
struct Spelled;

template <class Source, int... i>
struct Spelled<Source, Indices<i...>> {
    static constexpr char chars[] = {Source::text.chars[i]..., '\0'};
};

}  // namespace tilewright::detail
