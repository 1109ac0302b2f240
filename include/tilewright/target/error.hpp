// The one exception that tilewright throws. Host code only.
#pragma once

// Every tile header includes this one, and <stdexcept> or <string> would add a second to each
// nvcc run. Hence std::exception as the base, and a message that is copied by hand.
#include <cstring>
#include <exception>

namespace tilewright {

class Error : public std::exception {
public:
    /// Python raises these as ValueError, TypeError and RuntimeError.
    enum class Kind { value, type, runtime };

    explicit Error(const char* message, Kind kind = Kind::value)
        : message_(copy(message)), kind_(kind) {}

    template <class String>
    requires requires(const String& text) { text.c_str(); }
    explicit Error(const String& message, Kind kind = Kind::value) : Error(message.c_str(), kind) {}

    Error(const Error& other) : Error(other.message_, other.kind_) {}

    Error& operator=(Error other) {
        const char* own = message_;
        message_ = other.message_, kind_ = other.kind_;
        other.message_ = own;
        return *this;
    }

    ~Error() override { delete[] message_; }

    const char* what() const noexcept override { return message_; }
    Kind kind() const noexcept { return kind_; }

private:
    static const char* copy(const char* text) {
        const auto bytes = std::strlen(text) + 1;
        return static_cast<const char*>(std::memcpy(new char[bytes], text, bytes));
    }

    const char* message_;
    Kind kind_;
};

}  // namespace tilewright
