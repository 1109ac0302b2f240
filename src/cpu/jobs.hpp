// Runs jobs on the CPU's threads.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "cpu/cpu.hpp"
#include "tilewright/kernels/moe/jobs.hpp"
#include "tilewright/kernels/operands/norm.hpp"
#include "tilewright/kernels/scheduler/experts.hpp"

namespace tilewright::detail::cpu {

template <class Work>
void run(const Work& work, int threads) {
    if constexpr (requires { work.items(); }) {
        constexpr int64_t task_items = 1024;
        const Items all = work.items();
        parallel_for(ceil_div(all.rows * all.per_row, task_items), threads, [&](int64_t task) {
            const Work own = work;  // a copy, which stores of bytes cannot be thought to change
            const int64_t end = std::min(all.rows * all.per_row, (task + 1) * task_items);
            for (int64_t item = task * task_items; item < end; ++item)
                own(item / all.per_row, item % all.per_row);
        });
    } else {
        throw std::logic_error("only a GPU's families prepare their operands with this job");
    }
}

void run(const PackPanels& job, int threads);
void run(const CopyCodes& job, int threads);

inline void run(const NormalizeRows& job, int threads) {
    parallel_for(job.x.rows, threads, [&](int64_t token) {
        job.write(token, 0, 1, inverse_rms(job.norm, job.squares(token, 0, 1)));
    });
}

inline void run(const Gather& gather, int threads) {
    std::array<int, max_experts + 1> next = {};
    for (int slot = 0; slot < gather.slots(); ++slot) ++next[gather.bucket(slot)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    std::copy_n(next.begin(), gather.experts + 1, gather.offsets);
    for (int slot = 0; slot < gather.slots(); ++slot)
        gather.rows[slot] = next[gather.bucket(slot)]++;

    parallel_for(gather.slots(), threads, [&](int64_t slot) {
        const int row = gather.rows[slot], token = gather.token_of(slot);
        const bool skipped = row >= gather.offsets[gather.experts];
        for (int index = 0; index < pieces_in(gather.out); ++index)
            gather.read(skipped, token, index).store(piece_at(gather.out, row, index));
        if (skipped) gather.rows[slot] = no_row;
    });
}

}  // namespace tilewright::detail::cpu
