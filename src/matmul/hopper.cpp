// Plans `matmul` for Hopper: the type to multiply in, what to widen first, and the tile.
#include <algorithm>
#include <limits>
#include <optional>

#include "checks.hpp"
#include "matmul/backends.hpp"
#include "matmul/operands.hpp"
#include "planning.hpp"

namespace tilewright::detail {
namespace {

using namespace sm90_matmul;

/// A batch as rows of one matrix, which is all that a tensor map can describe.
struct Stack {
    ConstMatrixView matrix;
    int batch_lines;
};

std::optional<Stack> stack_for_tma(ConstMatrixView first, int64_t stride, int64_t batches) {
    const int64_t aligned = 128 / info(first.type).bits;
    if (batches == 1) stride = 0;
    // A lone row's stride means nothing, but TMA checks it.
    if (first.rows == 1) first.row_stride = stride > 0 ? stride : round_up(first.cols, aligned);
    if (first.col_stride != 1 || first.row_stride < first.cols || first.row_stride % aligned != 0 ||
        first.row_stride >= int64_t(1) << 36 || reinterpret_cast<uintptr_t>(first.data) % 16 != 0 ||
        stride % first.row_stride != 0) {
        return {};
    }
    const int64_t lines = stride / first.row_stride;
    if (lines > (max_rows - first.rows) / batches) return {};
    first.rows += (batches - 1) * lines;
    return Stack{first, int(lines)};
}

/// The operand where it lies, if a kernel for that type can read it there.
std::optional<Source> in_place(const BatchedOperand& operand, int64_t batches, const Tile& kind) {
    const ConstQuantizedView& q = operand.first;
    if (info(q.format).element != kind.type || has_byte_scales(q.format)) return {};
    if (const auto stack = stack_for_tma(q.codes, operand.stride, batches)) {
        return Source{stack->matrix, Major::k, stack->batch_lines};
    }
    // Past the end of K there must be zeros, and not the batch's next member.
    if (kind.promotes || (operand.stride != 0 && q.cols() % kind.depth() != 0)) return {};
    if (const auto stack = stack_for_tma(transposed(q.codes), operand.stride, batches)) {
        return Source{stack->matrix, Major::mn, stack->batch_lines};
    }
    return {};
}

int choose_tile(const Product& product, OperandKind kind, int sm_count) {
    int best = 0;
    double least = std::numeric_limits<double>::infinity();
    for (int index = 0; index < tile_count; ++index) {
        const Tile& tile = tiles[index];
        if (tile.type != kind.type || tile.promotes != kind.promotes) continue;
        const int64_t count =
            product.batches * ceil_div(product.m(), tile.rows) * ceil_div(product.n(), tile.cols);
        // A stage's cycles: those of the tensor cores, and a part of those that its loads take.
        const double cycles = tile.rows * tile.cols / 32.0 + 0.75 * (tile.rows + tile.cols);
        const double cost = double(ceil_div(count, sm_count)) * cycles;
        if (cost < least) least = cost, best = index;
    }
    return best;
}

Source prepare(const BatchedOperand& operand, int64_t batches, const Tile& tile, Scratch& scratch,
               const Queue& queue) {
    const ConstQuantizedView& q = operand.first;
    std::optional<Source> source = in_place(operand, batches, tile);
    if (!source) {
        source = Source{widen(operand, batches, tile.type, scratch, queue), Major::k,
                        operand.stride == 0 ? 0 : int(q.rows())};
    }
    source->global_scales = global_scales(q);
    (has_tile_scales(operand) ? source->tile_scales : source->row_scales) =
        float_scales(q, scratch, queue);
    return *source;
}

/// TMA stores whole boxes and whole runs of 16 bytes, which must not reach anything else.
std::optional<Stack> out_stack(const Product& product) {
    const MatmulOutput& output = product.output;
    if (output.beta != 0 || output.out.type == DType::f32 || product.n() % 8 != 0 ||
        (product.batches > 1 && product.m() % warp_rows != 0)) {
        return {};
    }
    return stack_for_tma(output.out, output.out_stride, product.batches);
}

}  // namespace

MatmulPath matmul_on_hopper(const Product& product, Scratch& scratch, const Queue& queue,
                            int sm_count) {
    const int index = choose_tile(product, choose_kind(product, true), sm_count);
    const Tile& tile = tiles[index];
    Params params{};
    params.a = prepare(product.a, product.batches, tile, scratch, queue);
    params.b = prepare(product.b, product.batches, tile, scratch, queue);

    params.output = product.output;
    if (const auto stack = out_stack(product)) {
        params.out_stack = stack->matrix;
        params.out_batch_lines = stack->batch_lines;
    }
    const int row_tiles = int(ceil_div(product.m(), tile.rows));
    params.team = tile.groups() > 1 && row_tiles % 2 == 0 && sm_count > 1 ? 2 : 1;
    params.col_tiles = int(ceil_div(product.n(), tile.cols));
    if (product.batches * row_tiles * params.col_tiles > 1 << 30)
        fail_on_size(product.batches * product.m(), product.n());
    Schedule& schedule = params.schedule;
    schedule.token_tiles = row_tiles / params.team;
    schedule.row_tiles = int(product.batches) * params.col_tiles;
    schedule.steps = int(ceil_div(product.k(), tile.depth()));
    schedule.blocks = std::min(schedule.tiles(), sm_count / params.team);
    // The tiles in flight then cover a near square, which reads the least.
    constexpr int band_rows = 2048;
    schedule.band = std::min(schedule.token_tiles, band_rows / (tile.rows * params.team));
    if (!scratch.is_counting()) gpu::launch_matmul(index, params, queue);
    return {MatmulPath::HopperPlan{tile, schedule, params.team}, tile.type,
            !in_place(product.a, product.batches, tile),
            !in_place(product.b, product.batches, tile)};
}

}  // namespace tilewright::detail
