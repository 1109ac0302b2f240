// Remembers a launch's accesses to global memory, in far less room than a Shadow would take.
#pragma once

#include <array>
#include <unordered_map>

#include "check/shadow.hpp"

namespace tilewright::sim {

/// Each byte keeps its last ordinary write. Of its reads, and of its atomic writes, it keeps the
/// last, the last by another warp of that cluster, and the last by another cluster. The lanes of
/// an instruction share a record within a granule.
class GlobalShadow {
public:
    struct Record {
        Access access;
        uint32_t cluster;
        uint32_t next;  // 0 ends a list
    };
    /// The first records of two lists.
    struct Granule {
        uint32_t writes = 0, reads = 0;
    };

    GlobalShadow() = default;
    GlobalShadow(const GlobalShadow&) = delete;

    Granule& granule(uint64_t index) {
        Recent& recent = recent_[index / page_granules % recent_.size()];
        if (recent.index != index / page_granules)
            recent = {index / page_granules, &pages_[index / page_granules]};
        return (*recent.page)[index % page_granules];
    }
    /// The same, without making room for it.
    Granule look_up(uint64_t index) const;

    /// Calls `visit(record)` for each access to these parts, unless both only read.
    template <class Visit>
    void for_each_conflict(Granule granule, uint16_t parts, bool writes, Visit visit) const {
        for (const uint32_t first : {granule.writes, writes ? granule.reads : 0}) {
            for (uint32_t index = first; index != 0; index = records_[index].next) {
                if (records_[index].access.parts & parts) visit(records_[index]);
            }
        }
    }
    void record(Granule& granule, uint16_t parts, const Access& access, uint32_t cluster);

private:
    static constexpr uint64_t page_granules = 256;
    using Page = std::array<Granule, page_granules>;
    struct Recent {
        uint64_t index = UINT64_MAX;
        Page* page = nullptr;
    };

    /// Takes from each record the parts that `replaced(record)` gives, and frees the empty ones.
    template <class Replaced>
    void prune(uint32_t& list, Replaced replaced);

    std::unordered_map<uint64_t, Page> pages_;
    std::array<Recent, 64> recent_;
    std::vector<Record> records_{Record{}};
    uint32_t free_ = 0;
};

}  // namespace tilewright::sim
