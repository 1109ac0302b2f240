// Words a cluster's findings.
#include "machine/grid.hpp"

namespace tilewright::sim {

std::string Cluster::describe(uint32_t instruction) const {
    const Site& site = launch.program.sites[launch.program.code[instruction].site];
    return site.instruction + " at " + site.place;
}

bool Cluster::same_kind(const Instruction& a, const Instruction& b) const {
    return launch.program.sites[a.site].instruction == launch.program.sites[b.site].instruction;
}

std::string Cluster::name_thread(int thread) {
    const Dim3 position = launch.block.position(thread % (launch.warps() * warp_size));
    return "block " + block_of(thread).index.text() + ", thread " + position.text();
}

std::array<int, 3> Cluster::key(Fault fault, Origin origin, std::optional<Origin> other) const {
    const int site = launch.program.code[origin.instruction].site;
    const int other_site = other ? launch.program.code[other->instruction].site : -1;
    return {int(fault), std::min(site, other_site), std::max(site, other_site)};
}

bool Cluster::has_reported(Fault fault, Origin origin, std::optional<Origin> other) const {
    return launch.program.reported.contains(key(fault, origin, other));
}

void Cluster::report(Fault fault, Origin origin, const std::string& text,
                     std::optional<Origin> other) {
    const bool fails = fault == Fault::out_of_bounds || fault == Fault::misaligned ||
                       fault == Fault::deadlock || fault == Fault::invalid_operation;
    if (fails && !grid.failure) grid.failure = fault;
    if (!launch.program.reported.insert(key(fault, origin, other)).second) return;
    std::string message = format("%s in kernel %s\n  %s: %s\n    %s", name_of(fault),
                                 launch.program.name.c_str(), name_thread(origin.thread).c_str(),
                                 describe(origin.instruction).c_str(), text.c_str());
    if (other) message += "\n  " + name_thread(other->thread) + ": " + describe(other->instruction);
    print_finding(message);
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
    std::string text;
    for (const auto& [stuck, threads] : groups) {
        if (!text.empty()) {
            text += "\n  " + name_thread(stuck.origin.thread) + ": " +
                    describe(stuck.origin.instruction) + "\n    ";
        }
        text += "it " + stuck.reason;
        if (threads > 1) text += format(", as do %d more threads", threads - 1);
    }
    if (grid.has_unstarted_clusters()) text += "\n  other blocks of the grid have not started";
    report(Fault::deadlock, groups.front().first.origin, text);
}

}  // namespace tilewright::sim
