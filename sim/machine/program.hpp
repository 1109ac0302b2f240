// A kernel, decoded and with its calls inlined, ready to run.
#pragma once

#include <array>
#include <functional>
#include <set>
#include <vector>

#include "check/findings.hpp"

namespace tilewright::sim {

class Warp;

/// A row of one 64-bit value for each lane. Row 0 takes discarded results, and negative rows
/// are constants.
struct Reg {
    int row = 0;
};

/// Whom an instruction waits for within its warp.
enum class Gather : uint8_t { nobody, whole_warp, members };

struct Instruction {
    static constexpr int falls_through = -1, exits = -2;

    std::function<void(Warp&, Mask)> run;  // empty for a branch
    int target = falls_through;
    Reg guard;
    bool guard_negated = false;

    Gather gather = Gather::nobody;
    Reg members;
    /// Lanes may meet at different copies of it, since it exchanges no registers.
    bool meets_anywhere = false;

    /// Diverged lanes with the lowest rank go first, which brings them back together.
    int rank = 0;
    int site = 0;

    /// The rows that it uses and that a `wgmma` may own.
    std::vector<int> reads, writes;
    bool is_copy = false;
};

/// A row that is filled when a warp starts: a special register or a shared variable's address.
struct Preset {
    Reg reg;
    std::function<uint64_t(const Warp&, int lane)> value;
};

struct Program {
    struct Parameter {
        uint32_t offset, bytes;
    };

    std::string name;
    std::vector<Instruction> code;
    std::vector<Site> sites;
    int rows = 1;
    std::vector<uint64_t> constants;
    std::vector<Preset> presets;
    std::vector<Parameter> parameters;
    uint32_t parameter_bytes = 0, local_bytes = 0;
    uint32_t static_shared_bytes = 0, dynamic_shared_alignment = 16;
    /// Each of the first static variables is followed by a gap, in which an overrun shows.
    static constexpr uint32_t gap_bytes = 1024, max_gaps = 16;
    std::vector<uint32_t> shared_gaps;
    bool sets_register_count = false, names_reserved_shared = false;

    /// The kind and the one or two sites of every finding so far.
    std::set<std::array<int, 3>> reported;
};

}  // namespace tilewright::sim
