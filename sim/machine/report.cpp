// Words a cluster's findings.
#include "machine/grid.hpp"

namespace tilewright::sim {

Finding::Witness Launch::witness(uint64_t cluster_index, Origin origin) const {
    const int slots = warps() * warp_size;
    return {&program.sites[program.code[origin.instruction].site],
            block_index(cluster_index, origin.thread / slots),
            block.position(origin.thread % slots)};
}

bool Cluster::same_kind(const Instruction& a, const Instruction& b) const {
    return launch.program.sites[a.site].instruction == launch.program.sites[b.site].instruction;
}

std::array<int, 3> Cluster::key(Fault fault, Origin origin, std::optional<Origin> other) const {
    const int site = launch.program.code[origin.instruction].site;
    const int other_site = other ? launch.program.code[other->instruction].site : -1;
    return {int(fault), std::min(site, other_site), std::max(site, other_site)};
}

bool Cluster::has_reported(Fault fault, Origin origin, std::optional<Origin> other) const {
    return launch.log.mutes(fault) || launch.program.reported.contains(key(fault, origin, other));
}

void Cluster::publish(Fault fault, const std::string& text,
                      std::vector<Finding::Witness> witnesses) {
    const std::string heading = name_of(fault) + (" in kernel " + launch.program.name);
    launch.log.add({fault, heading + text, std::move(witnesses)});
}

bool Cluster::is_news(Fault fault, Origin origin, std::optional<Origin> other) {
    if (fails_launch(fault) && !grid.failure) grid.failure = fault;
    return !launch.log.mutes(fault) &&
           launch.program.reported.insert(key(fault, origin, other)).second;
}

void Cluster::report(Fault fault, Origin origin, const std::string& text,
                     std::optional<Origin> other) {
    if (!is_news(fault, origin, other)) return;
    std::vector witnesses{launch.witness(index, origin)};
    std::string message = "\n  " + witnesses[0].text() + "\n    " + text;
    if (other) message += "\n  " + witnesses.emplace_back(launch.witness(index, *other)).text();
    publish(fault, message, std::move(witnesses));
}

void Cluster::report_deadlock() {
    struct Group {
        Warp::Stuck first;
        int threads;
    };
    std::vector<Group> groups;
    for (const Block& block : blocks) {
        for (const Warp& warp : block.warps) {
            for (const Warp::Stuck& stuck : warp.stuck_paths()) {
                auto group = groups.begin();
                while (group != groups.end() &&
                       (group->first.origin.instruction != stuck.origin.instruction ||
                        group->first.reason != stuck.reason)) {
                    ++group;
                }
                if (group == groups.end()) group = groups.insert(group, {stuck, 0});
                group->threads += std::popcount(stuck.lanes);
            }
        }
    }
    if (!is_news(Fault::deadlock, groups.front().first.origin, {})) return;
    std::string text;
    std::vector<Finding::Witness> witnesses;
    for (const auto& [stuck, threads] : groups) {
        witnesses.push_back(launch.witness(index, stuck.origin));
        text += "\n  " + witnesses.back().text() + "\n    it " + stuck.reason;
        if (threads > 1) text += format(", as do %d more threads", threads - 1);
    }
    if (grid.has_unstarted_clusters()) text += "\n  other blocks of the grid have not started";
    publish(Fault::deadlock, text, std::move(witnesses));
}

}  // namespace tilewright::sim
