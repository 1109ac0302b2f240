// What the fuzzers of the library's parsers share. Any input may be refused with an Error; any
// other exception, a sanitizer's report or a broken promise is a fault.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "tilewright/target/error.hpp"

/// Each fuzzer defines this.
void fuzz(const std::string& text);

template <class Call>
bool accepts(Call call) {
    try {
        call();
        return true;
    } catch (const tilewright::Error&) {
        return false;
    }
}

template <class Claim>
void require(Claim claim) {
    bool holds = false;
    if (!accepts([&] { holds = claim(); }) || !holds) std::abort();
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    accepts([&] { fuzz({data, size}); });
    return 0;
}
