#include "machine/grid.hpp"

#include <algorithm>
#include <list>

namespace tilewright::sim {
namespace {

// A loop that polls may give up by itself. It is a deadlock after this many instructions with no
// progress anywhere, and any other loop is after the second number.
constexpr uint64_t max_polling_instructions = uint64_t{1} << 22;
constexpr uint64_t max_idle_instructions = uint64_t{1} << 27;

// Bounds the memory that a long chain of dependent launches holds.
constexpr size_t max_priors = 4;

}  // namespace

Dim3 Launch::block_index(uint64_t cluster_index, int rank) const {
    const Dim3 outer = clusters().position(cluster_index), inner = cluster.position(rank);
    return {outer.x * cluster.x + inner.x, outer.y * cluster.y + inner.y,
            outer.z * cluster.z + inner.z};
}

uint32_t Launch::dynamic_shared_start() const {
    const uint32_t start = gpu.reserved_shared_bytes() + program.static_shared_bytes +
                           program.shared_gaps.size() * Program::gap_bytes;
    return dynamic_shared_bytes ? round_up(start, program.dynamic_shared_alignment) : start;
}

std::optional<uint64_t> Grid::take_cluster() {
    // Clusters start in a seeded order, but only among those that could be resident together.
    if (wave_.empty()) {
        const uint64_t end =
            std::min(launch.clusters().count(), next_wave_ + launch.max_resident_clusters);
        while (next_wave_ < end) wave_.push_back(next_wave_++);
    }
    if (wave_.empty()) return {};
    std::swap(wave_[random.below(wave_.size())], wave_.back());
    const uint64_t index = wave_.back();
    wave_.pop_back();
    return index;
}

Footprints Grid::priors_of_next() const {
    // Without an early release, a dependent starts when this launch has ended.
    if (!releases_dependents) return {};
    Footprints running{footprint};
    if (!holds_dependents) running.insert(running.end(), priors.begin(), priors.end());
    running.resize(std::min(running.size(), max_priors));
    return running;
}

void Grid::run() {
    try {
        run_clusters();
    } catch (const Aborted&) {
        return;  // A trap has been reported already.
    }
}

void Grid::run_clusters() {
    std::list<Cluster> resident;
    for (uint64_t busy_at = 0; instructions_run - busy_at < max_polling_instructions;) {
        const uint64_t before = progress;
        for (auto cluster = resident.begin(); cluster != resident.end();) {
            const Cluster::Outcome outcome = cluster->run();
            if (outcome == Cluster::Outcome::deadlocked) return cluster->report_deadlock();
            cluster = outcome == Cluster::Outcome::finished ? resident.erase(cluster) : ++cluster;
        }
        if (progress != before) {
            busy_at = instructions_run;
            continue;
        }
        // Those that are resident wait for others. Doubling their number keeps that cheap.
        const size_t count = resident.size();
        while (resident.size() < std::clamp<size_t>(2 * count, 1, launch.max_resident_clusters)) {
            const std::optional<uint64_t> index = take_cluster();
            if (!index) break;
            resident.emplace_back(*this, *index);
        }
        if (resident.empty()) return;
        if (resident.size() > count) busy_at = instructions_run;
    }
    for (Cluster& cluster : resident) cluster.report_deadlock();
}

Cluster::Cluster(Grid& grid, uint64_t index)
    : grid(grid),
      launch(grid.launch),
      index(index),
      wait_slot(launch.cluster.count() * launch.warps() * warp_size),
      slots_(wait_slot + 1) {
    barrier.live_threads = launch.cluster.count() * launch.block.count();
    for (int rank = 0; rank < int(launch.cluster.count()); ++rank) {
        for (Warp& warp : blocks.emplace_back(*this, rank).warps) {
            runners_.push_back({&warp, 64U << 3 * grid.random.below(3)});
        }
    }
}

uint64_t Cluster::later(std::function<void()> event, uint64_t earliest) {
    // The longest delay in effect lasts until no warp can go on without the event.
    constexpr uint32_t longest_delays[] = {2, 32, 1 << 16, 1 << 16};
    const uint32_t delay = grid.random.below(longest_delays[grid.random.below(4)]);
    return events_.emplace(std::max(round_ + delay, earliest), std::move(event))->first;
}

void Cluster::run_next_event() {
    events_.extract(events_.begin()).mapped()();
    progress();
}

bool Cluster::run_round() {
    ++round_;
    while (!events_.empty() && events_.begin()->first <= round_) run_next_event();
    std::swap(runners_[0], runners_[grid.random.below(runners_.size())]);
    const uint64_t before = grid.instructions_run;
    for (const Runner& runner : runners_) {
        grid.instructions_run += runner.warp->run(1 + grid.random.below(runner.longest_turn));
    }
    return grid.instructions_run != before;
}

Cluster::Outcome Cluster::run() {
    ++changes;
    uint64_t progress_seen = 0, busy_at = 0;
    while (barrier.live_threads > 0 || !events_.empty()) {
        if (launch.stop && __atomic_load_n(launch.stop, __ATOMIC_RELAXED)) throw Aborted{};
        const bool ran = run_round();
        if (!ran && !events_.empty()) run_next_event();
        if (progress_seen != grid.progress) {
            progress_seen = grid.progress;
            busy_at = grid.instructions_run;
            continue;
        }
        const uint64_t idle = grid.instructions_run - busy_at;
        if (ran && idle < max_idle_instructions) continue;
        if (ran) return Outcome::deadlocked;
        Warp::Polling polling = Warp::Polling::nothing;
        for (const Runner& runner : runners_) polling = std::max(polling, runner.warp->polling());
        if (polling == Warp::Polling::global) return Outcome::awaits_other_clusters;
        if (polling == Warp::Polling::nothing || idle >= max_polling_instructions) {
            return Outcome::deadlocked;
        }
        ++changes;  // the polls time out
    }
    return Outcome::finished;
}

void Cluster::settle_barrier() {
    if (barrier.arrived == 0 || barrier.arrived < barrier.live_threads) return;
    barrier.arrived = 0;
    ++barrier.phase;
    barrier.published = barrier.gathered;
    barrier.passed = barrier.executed;
    ++changes;
}

void Cluster::threads_left(Warp& warp, Mask lanes) {
    for (int lane : Lanes{lanes}) {
        --barrier.live_threads;
        barrier.arrived -= warp.cluster_phase_awaited[lane] > barrier.phase;
    }
    settle_barrier();
}

int Cluster::new_slots(int count) {
    if (slots_ + count > UINT16_MAX) {
        throw Unsupported("a cluster with over 65535 threads, mbarriers and copy queues in all");
    }
    return (slots_ += count) - count;
}

}  // namespace tilewright::sim
