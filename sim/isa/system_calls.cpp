#include "isa/system_calls.hpp"

#include <algorithm>
#include <cstring>

namespace tilewright::sim {
namespace {

uint64_t load(Warp& warp, int lane, Space space, uint64_t address, int size) {
    uint64_t value = 0;
    if (const Place place = locate(warp, lane, space, address, size, 1)) {
        std::memcpy(&value, place.data, size);
    }
    return value;
}

uint64_t argument(Warp& warp, int lane, const Linker::Symbol& parameter, int size = 8) {
    return load(warp, lane, Space::local, warp.in(parameter.reg)[lane], size);
}

std::string load_string(Warp& warp, int lane, uint64_t address) {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = load(warp, lane, Space::generic, address++, 1)) text += c;
    return text;
}

bool has_long_number(const std::string& text) {
    int digits = 0;
    return std::any_of(text.begin(), text.end(), [&](char c) {
        return (digits = c >= '0' && c <= '9' ? digits + 1 : 0) > 5;
    });
}

/// Returns the number of arguments that it used.
int print(Warp& warp, int lane, const std::string& pattern, uint64_t arguments) {
    int count = 0;
    const auto next = [&](int size) {
        ++count;
        arguments = round_up(arguments, size) + size;
        return load(warp, lane, Space::generic, arguments - size, size);
    };
    std::string text;
    for (size_t i = 0; i < pattern.size(); ++i) {
        const size_t end = pattern.find_first_not_of("0123456789+- #.*hlz", i + 1);
        if (pattern[i] != '%' || end == pattern.npos) {
            text += pattern[i];
            continue;
        }
        std::string specification;
        for (const char c : pattern.substr(i, end + 1 - i)) {
            specification += c == '*' ? std::to_string(int32_t(next(4))) : std::string(1, c);
        }
        if (has_long_number(specification)) warp.refuse("a printf field of over 99999 characters");
        const char conversion = pattern[end], *spec = specification.c_str();
        const bool is_long = specification.find_first_of("lzp") != specification.npos;
        if (std::strchr("aAeEfFgG", conversion)) {
            text += format(spec, std::bit_cast<double>(next(8)));
        } else if (std::strchr("cdiopuxX", conversion)) {
            text += is_long ? format(spec, next(8)) : format(spec, int(next(4)));
        } else if (conversion == 's' && !is_long) {
            text += format(spec, load_string(warp, lane, next(8)).c_str());
        } else {
            text += conversion == '%' ? "%" : specification;
        }
        i = end;
    }
    warp.cluster.launch.log.print(text);
    return count;
}

}  // namespace

void emit_trap(Decoder& decoder, const char* reason) {
    decoder.emit([reason](Warp& warp, Mask lanes) {
        warp.report(Fault::invalid_operation, first_lane(lanes), reason);
        throw Aborted{};
    });
}

void decode_system_call(Decoder& decoder, const std::string& name,
                        const std::vector<Linker::Symbol>& bound) {
    if (name == "vprintf" && bound.size() == 3) {
        decoder.emit([bound](Warp& warp, Mask lanes) {
            for (int lane : Lanes{lanes}) {
                const std::string pattern = load_string(warp, lane, argument(warp, lane, bound[1]));
                const int count = print(warp, lane, pattern, argument(warp, lane, bound[2]));
                const Place result = locate(warp, lane, {Space::local, bound[0].reg}, 4, 4);
                if (result) std::memcpy(result.data, &count, 4);
            }
        });
    } else if (name == "__assertfail" && bound.size() == 5) {
        decoder.emit([bound](Warp& warp, Mask lanes) {
            const int lane = first_lane(lanes);
            const std::string condition = load_string(warp, lane, argument(warp, lane, bound[0]));
            warp.report(Fault::invalid_operation, lane, "the assertion `" + condition + "` fails");
            throw Aborted{};
        });
    } else {
        decoder.refuse("'" + name + "', which is a pointer or a function from outside the module");
    }
}

}  // namespace tilewright::sim
