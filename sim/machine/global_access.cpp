// Finds the accesses to global memory that race, within a launch or with the kernels before it.
#include "machine/grid.hpp"

namespace tilewright::sim {

void Cluster::touch_global(const Accessor& who, const void* data, uint32_t size) {
    GlobalShadow& shadow = grid.footprint->shadow;
    const bool writes = who.access.writes;
    const bool is_early = !grid.priors.empty() && !who.clock->seen(wait_slot);
    for_each_granule(reinterpret_cast<uint64_t>(data), size, [&](uint64_t at, uint16_t parts) {
        GlobalShadow::Granule& granule = shadow.granule(at);
        shadow.for_each_conflict(granule, parts, writes, [&](const GlobalShadow::Record& earlier) {
            check_race(who, earlier, at, parts);
        });
        shadow.record(granule, parts, who.access, index);
        if (!is_early) return;
        for (const auto& prior : grid.priors) {
            const auto report = [&](const GlobalShadow::Record& earlier) {
                report_global(Fault::early_access, who, at, parts, earlier, prior->launch);
            };
            prior->shadow.for_each_conflict(prior->shadow.look_up(at), parts, writes, report);
        }
    });
}

void Cluster::check_race(const Accessor& who, const GlobalShadow::Record& earlier, uint64_t granule,
                         uint16_t parts) {
    const Access& access = earlier.access;
    if ((access.atomic && who.access.atomic) || (who.same_value && access.writes)) return;
    if (earlier.cluster == index) {
        // Every lane may issue one bulk store, whose first copy has not yet written the same value.
        const int issuers = access.issuer ^ who.access.issuer;
        const bool is_twin =
            access.instruction == who.access.instruction && issuers > 0 && issuers < warp_size;
        if (is_twin || who.follows_some(access)) return;
    }
    if (has_reported(Fault::global_race, origin_of(who.access), origin_of(access))) return;
    if (grid.order.orders(access, earlier.cluster, who, index)) return;
    report_global(Fault::global_race, who, granule, parts, earlier, launch);
}

void Cluster::report_global(Fault fault, const Accessor& who, uint64_t granule, uint16_t parts,
                            const GlobalShadow::Record& earlier, const Launch& its_launch) {
    const Origin origin = origin_of(who.access), other = origin_of(earlier.access);
    const bool is_race = fault == Fault::global_race;
    if (!is_news(fault, origin, is_race ? std::optional(other) : std::nullopt)) return;
    const std::vector witnesses{launch.witness(index, origin),
                                its_launch.witness(earlier.cluster, other)};
    const std::string place =
        launch.memory.describe(16 * granule + first_lane(parts & earlier.access.parts));
    const char* its_kind = earlier.access.writes ? "write" : "read";
    const std::string problem =
        is_race ? format("and nothing orders that after the %s below", its_kind)
                : format("with no griddepcontrol.wait for the %s below, by the earlier kernel %s",
                         its_kind, its_launch.program.name.c_str());
    publish(fault,
            format("\n  %s\n    it %s %s, %s\n  %s", witnesses[0].text().c_str(),
                   who.access.writes ? "writes" : "reads", place.c_str(), problem.c_str(),
                   witnesses[1].text().c_str()),
            witnesses);
}

}  // namespace tilewright::sim
