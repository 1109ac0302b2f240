#include "base/base.hpp"

#include <cstdarg>
#include <cstdio>

namespace tilewright::sim {

std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const int size = std::vsnprintf(nullptr, 0, pattern, arguments);
    va_end(arguments);
    std::string text(size < 0 ? 0 : size, ' ');
    va_start(arguments, pattern);
    std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
    va_end(arguments);
    return text;
}

}  // namespace tilewright::sim
