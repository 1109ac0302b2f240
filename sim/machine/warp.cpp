#include "machine/warp.hpp"

#include <algorithm>
#include <utility>

#include "machine/grid.hpp"

namespace tilewright::sim {

void Queue::defer(std::function<void()> effect) {
    deferred.push_back({open_group(), std::move(effect)});
    ++deferred_so_far;
}

void Queue::finish(uint32_t group) {
    const auto later = std::count_if(deferred.begin(), deferred.end(),
                                     [=](const Deferred& entry) { return entry.group > group; });
    finish_first(deferred_so_far - later);
    finished = std::max(finished, group);
}

void Queue::finish_first(uint64_t count) {
    auto next = deferred.begin();
    for (uint64_t done = deferred_so_far - deferred.size(); done < count; ++done) next++->effect();
    deferred.erase(deferred.begin(), next);
}

Warp::Warp(Block& block, int index)
    : block(block),
      cluster(block.cluster),
      index(index),
      live(low_bits(std::min<int>(warp_size, cluster.launch.block.count() - index * warp_size))),
      clocks((block.rank * cluster.launch.warps() + index) * warp_size),
      register_limit(cluster.launch.registers),
      code_(cluster.launch.program.code.data()),
      constants_(cluster.launch.program.constants.data()),
      registers_(size_t(cluster.launch.program.rows) * warp_size),
      paths_{{.lanes = live}} {
    for (const Preset& preset : cluster.launch.program.presets) {
        for (int lane : Lanes{live}) out(preset.reg)[lane] = preset.value(*this, lane);
    }
}

uint32_t Warp::uniform(Reg reg, Mask lanes) const {
    const uint32_t value = in(reg)[first_lane(lanes)];
    for (int lane : Lanes{reg.row < 0 ? 0 : lanes}) {
        if (uint32_t(in(reg)[lane]) == value) continue;
        report(Fault::invalid_operation, lane, "the lanes of the warp disagree on an operand");
        break;
    }
    return value;
}

uint8_t* Warp::local_memory(int lane) {
    const size_t bytes = cluster.launch.program.local_bytes;
    if (local_.empty()) local_.assign(bytes * warp_size, garbage_byte);
    return local_.data() + bytes * lane;
}

ThreadQueues& Warp::queues(int lane) {
    queues_.resize(warp_size);
    return queues_[lane];
}

void Warp::report(Fault fault, int lane, const std::string& text) const {
    cluster.report(fault, origin(lane), text);
}

void Warp::refuse(const std::string& what) const {
    const Program& program = cluster.launch.program;
    throw Unsupported("the instruction " + program.sites[code_[current_].site].text() +
                      "\n  in kernel " + program.name + (what.empty() ? "" : "\n  with " + what));
}

Accessor Warp::accessor(Mask lanes, bool writes, Agent agent, Queue& queue) const {
    if (queue.slot < 0) queue.slot = cluster.new_slots(2);
    Accessor who = accessor(lanes, writes);
    who.access.slot = queue.slot;
    who.access.time = queue.open_group();
    who.access.lanes = 1;
    who.access.agent = agent;
    return who;
}

void Warp::acquire(Mask lanes, GridOrder::Sighting sighting) {
    cluster.grid.order.acquire(sighting, cluster.index, accessor(lanes, false).access);
    if (sighting.flag->releases[sighting.count - 1].clock->seen(cluster.wait_slot))
        clocks.learn(lanes, cluster.wait_slot, 1);
}

void Warp::fence(Mask lanes, bool spans_gpu) {
    if (!spans_gpu) return clocks.fence(lanes);
    for (const auto& [flag, count] : std::exchange(sightings, {})) acquire(lanes, {flag, count});
    clocks.fence(lanes);
    at_gpu_fence = std::make_shared<Clock>(clocks.at_last_fence());
}

void Warp::wait_for(Queue& queue, uint64_t pending) {
    queue.finish(queue.all_but(pending));
    if (queue.slot >= 0) clocks.learn(all_lanes, queue.slot, queue.finished);
}

void Warp::wait(Reason reason) {
    flow_ = Flow::retry;
    reason_ = std::move(reason);
    polling_ = Polling::nothing;
}

void Warp::poll(uint64_t what, Polling where, Reason reason) {
    constexpr size_t max_remembered = 1024;
    if (polled_at_ != cluster.grid.progress || polled_.size() == max_remembered) polled_.clear();
    polled_at_ = cluster.grid.progress;
    const uint64_t key = what * 1000003 + current_;
    if (std::find(polled_.begin(), polled_.end(), key) == polled_.end()) {
        return polled_.push_back(key);
    }
    flow_ = Flow::sleep;
    reason_ = std::move(reason);
    polling_ = where;
}

Warp::Polling Warp::polling() const {
    Polling farthest = Polling::nothing;
    for (const Path& path : paths_) {
        if (path.state == Path::asleep) farthest = std::max(farthest, path.polling);
    }
    return farthest;
}

std::vector<Warp::Stuck> Warp::stuck_paths() const {
    std::vector<Stuck> stuck;
    for (const Path& path : paths_) {
        Stuck entry{
            {uint32_t(path.pc), slot(first_lane(path.lanes))}, path.lanes, "loops for ever"};
        if (path.state == Path::gathering) {
            const Mask missing = awaited(code_[path.pc], path.lanes) & ~path.lanes;
            entry.reason = format("waits for lanes 0x%08x of its warp", missing);
        } else if (path.state == Path::asleep) {
            entry.origin.instruction = path.slept_in;
            entry.reason = "waits for " + path.reason();
        }
        stuck.push_back(entry);
    }
    return stuck;
}

int Warp::run(int budget) {
    int steps = 0;
    flow_ = Flow::next;
    for (int path = 0; steps < budget && flow_ != Flow::yield && (path = choose_path()) >= 0;) {
        step(path);
        if (paths_.size() > 1) merge_paths();
        ++steps;
    }
    return steps;
}

int Warp::choose_path() {
    int best = -1;
    for (int i = 0; i < int(paths_.size()); ++i) {
        Path& path = paths_[i];
        if (path.state == Path::asleep && path.slept_at != cluster.changes)
            path.state = Path::ready;
        if (path.state != Path::ready) continue;
        if (best < 0 || code_[path.pc].rank < code_[paths_[best].pc].rank) best = i;
    }
    return best;
}

void Warp::merge_paths() {
    for (size_t i = 0; i < paths_.size(); ++i) {
        for (size_t j = paths_.size() - 1; j > i; --j) {
            if (paths_[j].pc != paths_[i].pc) continue;
            paths_[i].lanes |= paths_[j].lanes;
            paths_[i].state = Path::ready;
            paths_.erase(paths_.begin() + j);
        }
    }
}

Mask Warp::guarded(const Instruction& instruction, Mask lanes) const {
    if (instruction.guard.row == 0) return lanes;
    const uint64_t* guard = in(instruction.guard);
    Mask set = 0;

#pragma GCC unroll 32
    for (int lane = 0; lane < warp_size; ++lane) set |= Mask(guard[lane] & 1) << lane;
    return lanes & (instruction.guard_negated ? ~set : set);
}

Mask Warp::awaited(const Instruction& instruction, Mask lanes) const {
    if (instruction.gather == Gather::whole_warp) return live;
    Mask members = 0;
    for (int lane : Lanes{lanes}) members |= in(instruction.members)[lane];
    return members & live;
}

void Warp::step(int index) {
    Path& path = paths_[index];
    const Instruction& instruction = code_[path.pc];
    const Mask active = guarded(instruction, path.lanes);
    current_ = path.pc;
    if (active == 0) {
        ++path.pc;
    } else if (instruction.run && instruction.gather == Gather::nobody) {
        execute(instruction, active);
        advance(path);
    } else {
        // Only the active lanes branch, leave or wait for others.
        if (const Mask idle = path.lanes & ~active) {
            path.lanes = active;
            paths_.push_back({.pc = path.pc + 1, .lanes = idle});
        }
        if (instruction.run) return step_together(index, active);
        paths_[index].pc = instruction.target;
        if (instruction.target != Instruction::exits) return;
        paths_.erase(paths_.begin() + index);
        leave(active);
    }
}

void Warp::step_together(int index, Mask active) {
    const Instruction& instruction = code_[current_];
    const Mask needed = awaited(instruction, active);
    Mask present = active;
    for (const Path& other : paths_) {
        if (other.state != Path::gathering || !(other.lanes & needed)) continue;
        const Instruction& theirs = code_[other.pc];
        if (theirs.meets_anywhere && instruction.meets_anywhere &&
            theirs.gather == instruction.gather) {
            present |= other.lanes;
        } else if (instruction.gather == Gather::members &&
                   cluster.same_kind(theirs, instruction)) {
            refuse("lanes that arrive at different copies of it");
        }
    }
    if (needed & ~present) {
        paths_[index].state = Path::gathering;
        return;
    }
    if (const Mask strangers = active & ~needed) {
        report(Fault::invalid_operation, first_lane(strangers),
               "the lane is not in the member mask");
    }
    clocks.converge(present, live);
    // Elsewhere, lanes do not have this copy's operands in their registers.
    execute(instruction, active);
    for (Path& path : paths_) {
        if (path.lanes & present) advance(path);
    }
}

void Warp::execute(const Instruction& instruction, Mask lanes) {
    flow_ = Flow::next;
    if (!owners.empty()) check_owners(instruction, lanes);
    instruction.run(*this, lanes);
}

void Warp::advance(Path& path) {
    path.pc += flow_ != Flow::retry;
    path.state = Path::ready;
    if (flow_ == Flow::next || flow_ == Flow::yield) return;
    path.state = Path::asleep;
    path.slept_at = cluster.changes;
    path.slept_in = current_;
    path.polling = polling_;
    path.reason = reason_;
}

void Warp::check_owners(const Instruction& instruction, Mask lanes) {
    const auto check = [&](const Owner& owner, const char* text) {
        if (owner.group <= wgmmas.finished) return;
        cluster.report(Fault::async_hazard, origin(first_lane(lanes)), text,
                       Origin{owner.instruction, slot(first_lane(lanes))});
    };
    // The assembler coalesces copies of an accumulator, so a copy only renames it.
    Owner result;
    if (!instruction.is_copy) result.use = {wgmma_fences, current_, true};
    for (const int row : instruction.reads) {
        Owner& owner = owners[row];
        if (instruction.is_copy) {
            result = owner.written ? owner : Owner{.use = owner.use};
            continue;
        }
        if (owner.written) check(owner, "it reads an accumulator register before wgmma.wait_group");
        if (owner.use.fences != wgmma_fences) owner.use = {wgmma_fences, current_, false};
    }
    for (const int row : instruction.writes) {
        if (!instruction.is_copy || !owners[row].written) {
            check(owners[row], "it writes a register of a wgmma before wgmma.wait_group");
        }
        owners[row] = result;
    }
}

void Warp::leave(Mask lanes) {
    clocks.release(lanes, block.exited);
    live &= ~lanes;
    for (Path& path : paths_) {
        if (path.state == Path::gathering) path.state = Path::ready;
    }
    if (live == 0) {
        for (ThreadQueues& thread : queues_) thread.bulk_stores.finish(UINT32_MAX);
    }
    block.threads_left(*this, lanes);
}

}  // namespace tilewright::sim
