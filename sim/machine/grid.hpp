// One launch: its clusters, and the order in which their warps and copies take turns.
#pragma once

#include <optional>
#include <unordered_map>

#include "check/global_shadow.hpp"
#include "machine/block.hpp"
#include "machine/global_memory.hpp"
#include "machine/gpu.hpp"

namespace tilewright::sim {

struct Launch {
    const Gpu& gpu;
    GlobalMemory& memory;
    Log& log;
    Program& program;
    Dim3 grid, block, cluster;
    bool explicit_cluster;
    uint32_t dynamic_shared_bytes;
    int registers;  // of each thread
    uint64_t max_resident_clusters;
    std::vector<uint8_t> parameters;
    uint64_t seed = 0;
    /// Where cooperative groups keep the grid's barrier; 0 unless the launch is cooperative.
    uint64_t grid_workspace = 0;
    /// A flag with which another thread of the host can end the launch.
    const int* stop = nullptr;

    int warps() const { return (block.count() + warp_size - 1) / warp_size; }
    Dim3 clusters() const { return {grid.x / cluster.x, grid.y / cluster.y, grid.z / cluster.z}; }
    Dim3 block_index(uint64_t cluster_index, int rank) const;
    Finding::Witness witness(uint64_t cluster_index, Origin origin) const;
    uint32_t dynamic_shared_start() const;
    uint32_t shared_end() const { return dynamic_shared_start() + dynamic_shared_bytes; }
};

/// Thrown to end the launch, when a thread traps or the host stops it.
struct Aborted {};

/// What a launch has done to global memory.
struct Footprint {
    explicit Footprint(Launch launch) : launch(std::move(launch)) {}

    Launch launch;
    GlobalShadow shadow;
};
using Footprints = std::vector<std::shared_ptr<const Footprint>>;

class Grid {
public:
    /// `priors` are the kernels that a GPU may still be running until griddepcontrol.wait.
    explicit Grid(Launch& launch, Footprints priors = {})
        : launch(launch),
          random(launch.seed),
          priors(std::move(priors)),
          footprint(std::make_shared<Footprint>(launch)) {}

    /// Runs to the end, a trap or a deadlock. Only the clusters that have to coexist are in memory.
    void run();
    /// Claims a cluster that has not started, if one is left.
    std::optional<uint64_t> take_cluster();
    bool has_unstarted_clusters() const {
        return !wave_.empty() || next_wave_ < launch.clusters().count();
    }

    /// After the run: the priors of a programmatic dependent of this launch.
    Footprints priors_of_next() const;

    Launch& launch;
    Random random;
    const Footprints priors;
    const std::shared_ptr<Footprint> footprint;
    GridOrder order;
    bool releases_dependents = false;
    /// Some block lets them start only after its own wait, which ends this launch's priors.
    bool holds_dependents = false;
    /// Counts the things that can end another thread's wait: writes, arrivals and exits.
    uint64_t progress = 1;
    uint64_t instructions_run = 0, clock = 0;
    /// The first fault that would have made the hardware fail the launch.
    std::optional<Fault> failure;

private:
    void run_clusters();

    uint64_t next_wave_ = 0;
    std::vector<uint64_t> wave_;
};

/// A launch without clusters has clusters of one block.
class Cluster {
public:
    enum class Outcome { finished, awaits_other_clusters, deadlocked };

    struct Barrier {
        uint32_t phase = 0;
        int live_threads = 0, arrived = 0;
        Clock gathered, published;
        /// Also has the relaxed arrivals, which keep a block alive though they order no data.
        Clock executed, passed;
    };

    Cluster(Grid& grid, uint64_t index);

    Outcome run();
    void report_deadlock();

    /// Runs `event` after a seeded delay and not before `earliest`. Returns when it is due.
    uint64_t later(std::function<void()> event, uint64_t earliest = 0);
    void progress() {
        ++changes;
        ++grid.progress;
    }
    void settle_barrier();
    void threads_left(Warp& warp, Mask lanes);

    /// Checks and records an access to global memory.
    void touch_global(const Accessor& who, const void* data, uint32_t size);

    /// Returns the first of them.
    int new_slots(int count);
    Block& block_of(int thread) { return blocks[thread / (launch.warps() * warp_size)]; }

    /// True also for a kind that is muted.
    bool has_reported(Fault fault, Origin origin, std::optional<Origin> other) const;
    void report(Fault fault, Origin origin, const std::string& text,
                std::optional<Origin> other = {});
    bool same_kind(const Instruction& a, const Instruction& b) const;

    Grid& grid;
    Launch& launch;
    const uint64_t index;
    /// Seen by whoever comes after a griddepcontrol.wait. It follows the slots of the threads.
    const int wait_slot;
    std::vector<int> tensor_slots;  // of the queues of tcgen05 instructions
    std::deque<Block> blocks;
    Barrier barrier;
    /// What was released to each flag, by the flag's host address.
    std::unordered_map<const uint8_t*, Clock> flags;
    /// Sleeping lanes wake when this moves.
    uint64_t changes = 0;

private:
    struct Runner {
        Warp* warp;
        uint32_t longest_turn;
    };

    bool run_round();
    void run_next_event();
    void check_race(const Accessor& who, const GlobalShadow::Record& earlier, uint64_t granule,
                    uint16_t parts);
    void report_global(Fault fault, const Accessor& who, uint64_t granule, uint16_t parts,
                       const GlobalShadow::Record& earlier, const Launch& its_launch);
    std::array<int, 3> key(Fault fault, Origin origin, std::optional<Origin> other) const;
    /// Notes the fault, and says whether to report it.
    bool is_news(Fault fault, Origin origin, std::optional<Origin> other);
    void publish(Fault fault, const std::string& text, std::vector<Finding::Witness> witnesses);

    std::vector<Runner> runners_;
    std::multimap<uint64_t, std::function<void()>> events_;
    uint64_t round_ = 0;
    int slots_;
};

}  // namespace tilewright::sim
