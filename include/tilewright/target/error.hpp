// The one exception that tilewright throws. Host code only.
#pragma once

#include <stdexcept>
#include <string>

namespace tilewright {

class Error : public std::runtime_error {
public:
    /// Python raises these as ValueError, TypeError and RuntimeError.
    enum class Kind { value, type, runtime };

    explicit Error(const std::string& message, Kind kind = Kind::value)
        : std::runtime_error(message), kind_(kind) {}

    Kind kind() const noexcept { return kind_; }

private:
    Kind kind_;
};

}  // namespace tilewright
