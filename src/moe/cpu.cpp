#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/threads.hpp"
#include "moe/backends.hpp"

namespace tilewright::detail::cpu {

using namespace mixture;

namespace {

template <class Step>
void make_rows(const Step& step, int threads) {
    parallel_for(step.y.rows, threads, [&](int64_t row) {
        for (int index = 0; index < Piece::count_in(step.y); ++index) {
            step.input_type() == DType::bf16
                ? step.template make_piece<DType::bf16>(int(row), index)
                : step.template make_piece<DType::f16>(int(row), index);
        }
    });
}

}  // namespace

void run(const Gather& gather, int threads) {
    std::array<int, max_experts + 1> next = {};
    for (int slot = 0; slot < gather.slots(); ++slot) ++next[gather.bucket(slot)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    std::copy_n(next.begin(), gather.experts + 1, gather.offsets);
    for (int slot = 0; slot < gather.slots(); ++slot)
        gather.rows[slot] = next[gather.bucket(slot)]++;

    parallel_for(gather.slots(), threads, [&](int64_t slot) {
        const int row = gather.rows[slot], token = gather.token_of(slot);
        const bool skipped = row >= gather.offsets[gather.experts];
        for (int index = 0; index < Piece::count_in(gather.out); ++index)
            gather.read(skipped, token, index).store(gather.out, row, index);
        if (skipped) gather.rows[slot] = no_row;
    });
}

void run(const GateHalves& gate, int threads) { make_rows(gate, threads); }
void run(const Combine& combine, int threads) { make_rows(combine, threads); }

}  // namespace tilewright::detail::cpu
