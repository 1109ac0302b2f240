// A warp: its registers, its diverged paths, and the operations it has in flight.
#pragma once

#include "check/grid_order.hpp"
#include "machine/program.hpp"

namespace tilewright::sim {

struct Block;
struct NamedBarrier;
class Cluster;

/// An instruction, and the slot of the thread that ran it.
struct Origin {
    uint32_t instruction;
    int thread;
};

inline Origin origin_of(const Access& access) {
    const bool by_thread = access.agent == Agent::thread;
    return {access.instruction, by_thread ? access.slot + first_lane(access.lanes) : access.issuer};
}

/// Asynchronous operations that end in the order of their groups. The slot after a queue's own
/// marks a second step: bulk stores have written their targets, or tcgen05 instructions have
/// passed a tcgen05.fence::before_thread_sync.
struct Queue {
    struct Deferred {
        uint32_t group;
        std::function<void()> effect;
    };

    int slot = -1;
    uint32_t committed = 0, finished = 0;
    std::vector<Deferred> deferred;
    uint64_t deferred_so_far = 0;

    uint32_t open_group() const { return committed + 1; }
    /// The newest group that is over once at most `pending` remain.
    uint32_t all_but(uint64_t pending) const {
        return committed > pending ? committed - pending : 0;
    }
    void defer(std::function<void()> effect);
    /// Runs the deferred effects up to a group, or the first so many that were ever deferred.
    void finish(uint32_t group);
    void finish_first(uint64_t count);
};

struct ThreadQueues {
    Queue small_copies, bulk_stores, tensor_operations;
    /// The thread's time at which the cp.async that now land count as over.
    uint32_t small_copies_end = 0;
    /// When the latest arrival that it scheduled is due; later ones may not overtake that.
    uint64_t last_arrival = 0;
};

class Warp {
public:
    using Reason = std::function<std::string()>;
    enum class Polling { nothing, shared, global };

    /// The `wgmma` group that a register was last given to.
    struct Owner {
        uint32_t group = 0, instruction = 0;
        bool written = false;
        int columns = 0;  // its N
        /// The last ordinary access since then, and how many `wgmma.fence` came before that.
        struct Use {
            uint32_t fences = 0, instruction = 0;
            bool writes = false;
        } use = {};
    };

    Warp(Block& block, int index);

    /// Runs at most `budget` instructions, and returns how many it ran.
    int run(int budget);
    /// The farthest memory that some sleeping lanes watch.
    Polling polling() const;
    struct Stuck {
        Origin origin;
        Mask lanes;
        std::string reason;
    };
    std::vector<Stuck> stuck_paths() const;

    const uint64_t* in(Reg reg) const {
        return reg.row < 0 ? constants_ + ~reg.row * warp_size : &registers_[reg.row * warp_size];
    }
    uint64_t* out(Reg reg) { return &registers_[reg.row * warp_size]; }
    /// The low 32 bits in the first of `lanes`, for operands that must be the same in all.
    uint32_t uniform(Reg reg, Mask lanes) const;
    uint8_t* local_memory(int lane);
    ThreadQueues& queues(int lane);

    int slot(int lane) const { return clocks.first_slot() + lane; }
    Origin origin(int lane) const { return {current_, slot(lane)}; }
    void report(Fault fault, int lane, const std::string& text) const;
    /// Throws Unsupported, naming the current instruction and perhaps what about it.
    [[noreturn]] void refuse(const std::string& what) const;
    /// An access by `lanes` themselves, which must share a clock.
    Accessor accessor(Mask lanes, bool writes) const {
        const int lane = first_lane(lanes);
        return {{.slot = uint16_t(slot(0)),
                 .time = clocks.now(),
                 .lanes = lanes,
                 .instruction = current_,
                 .issuer = uint16_t(slot(lane)),
                 .writes = writes},
                &clocks.view(lane).clock,
                slot(0),
                lanes,
                clocks.converged()};
    }
    /// An access that lasts until the open group of `queue` is over.
    Accessor accessor(Mask lanes, bool writes, Agent agent, Queue& queue) const;

    /// Acquires what other clusters have released.
    void acquire(Mask lanes, GridOrder::Sighting sighting);
    void fence(Mask lanes, bool spans_gpu);

    /// Ends all but the newest `pending` groups of a queue of the whole warp.
    void wait_for(Queue& queue, uint64_t pending);

    /// Runs the current instruction again after something has changed.
    void wait(Reason reason);
    /// Notes a look at something that others may change. A second look with no progress in
    /// between puts the lanes to sleep.
    void poll(uint64_t what, Polling where, Reason reason);
    void yield() { flow_ = Flow::yield; }

    Block& block;
    Cluster& cluster;
    const int index;
    Mask live;
    WarpClocks clocks;
    /// For other clusters: what the last fence across the GPU released, and the relaxed reads that
    /// the next one will acquire.
    std::shared_ptr<Clock> at_gpu_fence;
    std::map<const GridOrder::Flag*, size_t> sightings;

    Queue wgmmas, tensor_loads, tensor_stores;
    std::vector<Owner> owners;
    uint32_t wgmma_fences = 0;
    Clock at_tensor_fence;
    int register_limit;

    const NamedBarrier* awaited_barrier = nullptr;
    uint32_t barrier_votes = 0, barrier_voters = 0;
    std::array<uint32_t, warp_size> cluster_phase_awaited{};

private:
    enum class Flow { next, yield, sleep, retry };

    struct Path {
        enum State { ready, asleep, gathering };

        int pc = 0;
        Mask lanes = 0;
        State state = ready;
        uint64_t slept_at = 0;  // the cluster's count of changes
        uint32_t slept_in = 0;  // the instruction
        Polling polling = Polling::nothing;
        Reason reason = {};
    };

    int choose_path();
    void step(int path);
    Mask guarded(const Instruction& instruction, Mask lanes) const;
    Mask awaited(const Instruction& instruction, Mask lanes) const;
    void step_together(int path, Mask active);
    void execute(const Instruction& instruction, Mask lanes);
    void advance(Path& path);
    void check_owners(const Instruction& instruction, Mask lanes);
    void leave(Mask lanes);
    void merge_paths();

    const Instruction* code_;
    const uint64_t* constants_;
    std::vector<uint64_t> registers_;
    std::vector<uint8_t> local_;
    std::vector<ThreadQueues> queues_;
    std::vector<Path> paths_;

    uint32_t current_ = 0;
    Flow flow_ = Flow::next;
    Reason reason_;
    Polling polling_ = Polling::nothing;
    std::vector<uint64_t> polled_;
    uint64_t polled_at_ = 0;
};

}  // namespace tilewright::sim
