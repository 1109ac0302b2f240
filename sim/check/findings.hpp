// The kinds of fault, a finding as data, and where findings go.
#pragma once

#include <string_view>
#include <vector>

#include "base/base.hpp"

namespace tilewright::sim {

/// The first four also fail a launch on a GPU.
enum class Fault {
    out_of_bounds,
    misaligned,
    deadlock,
    invalid_operation,
    uninitialized,
    race,
    async_hazard,
    proxy_fence,
    tensor_memory,
    global_race,
    early_access,
    wgmma_fence,
    tcgen05_fence,
    metadata,
};

const char* name_of(Fault fault);
constexpr bool fails_launch(Fault fault) { return fault <= Fault::invalid_operation; }

/// A place in the source, with the instruction that findings there are about.
struct Site {
    /// With no file, it is a line of the PTX.
    struct Line {
        std::string_view file;
        int number;
    };

    std::string instruction;
    int ptx_line;
    std::vector<Line> lines;  // from the kernel's own to the innermost that it inlines

    std::string text() const;
};

struct Finding {
    struct Witness {
        const Site* site;
        Dim3 block, thread;

        std::string text() const;
    };

    Fault fault;
    std::string text;
    std::vector<Witness> witnesses;
};

/// Takes a launch's findings, and what its kernel prints.
class Log {
public:
    virtual ~Log() = default;
    virtual void add(const Finding& finding) = 0;
    virtual void print(std::string_view text) = 0;

    /// Takes the names of kinds, separated by commas. Throws std::invalid_argument.
    void mute(std::string_view names);
    bool mutes(Fault fault) const { return muted_ >> int(fault) & 1; }

private:
    uint32_t muted_ = 0;
};

}  // namespace tilewright::sim
