// Chooses a kernel and its launch for each kind of job.
#include <algorithm>

#include "device/gpu.hpp"
#include "tilewright/kernels/moe/kernels.cuh"
#include "tilewright/kernels/quantize/by_tile.cuh"
#include "tilewright/kernels/quantize/norm.cuh"

namespace tilewright::detail::gpu {
namespace {

constexpr int job_threads = 256;

template <class Work>
constexpr bool uses_pdl = requires {
    Work::uses_pdl;
};

template <class Work>
__global__ __launch_bounds__(job_threads, 1) void job_kernel(const __grid_constant__ Work work,
                                                             Items all) {
    const int64_t item = int64_t(blockIdx.x) * job_threads + threadIdx.x, row = item / all.per_row;
    if constexpr (uses_pdl<Work>) follow_prior_kernels();
    if (row < all.rows) work(row, item - row * all.per_row);
}

template <class... Arguments>
void start(void (*kernel)(Arguments...), LaunchShape shape, const Queue& queue,
           const Arguments&... arguments) {
    launch(reinterpret_cast<const void*>(kernel), shape, {&arguments...}, queue);
}

Queue without_pdl(const Queue& queue) { return {queue.device, queue.stream, false}; }

/// Calls visit.operator()<type>() for bf16 or f16.
template <class Visit>
void visit_half(DType type, Visit visit) {
    type == DType::bf16 ? visit.template operator()<DType::bf16>()
                        : visit.template operator()<DType::f16>();
}

template <class Work>
void start_job(const Work& work, const Queue& queue) {
    const Items all = work.items();
    const int blocks = int(ceil_div(all.rows * all.per_row, job_threads));
    if (blocks > 0)
        start(job_kernel<Work>, {blocks, job_threads}, uses_pdl<Work> ? queue : without_pdl(queue),
              work, all);
}

void start_job(const FindAmax& job, const Queue& queue) {
    if (!is_dense(job.w) || !has_tensor_scale(job.format)) return start_job<>(job, queue);
    visit_half(job.w.type, [&]<DType type>() {
        start(amax_kernel<type>, {flat_ctas(job.w, held_pieces), flat_threads}, without_pdl(queue),
              job);
    });
}

template <DType type, int id = 0>
void start_dense(const Quantize& job, const Queue& queue) {
    constexpr FormatInfo f = info(Format(id));
    if constexpr (id + 1 < format_count) {
        if (job.out.format != Format(id)) return start_dense<type, id + 1>(job, queue);
    }
    if constexpr (f.scaling == Scaling::group) {
        start_job<>(job, queue);
    } else if constexpr (f.scaling == Scaling::row || f.scaling == Scaling::tile) {
        const int64_t elements = f.scaling == Scaling::row ? job.w.cols : f.block * f.block;
        const int64_t threads = round_up(ceil_div(elements, piece_size * held_pieces), 32);
        const LaunchShape shape{int(job.out.scales.rows * job.out.scales.cols),
                                int(lesser<int64_t>(threads, most_region_threads))};
        start(region_kernel<type, id>, shape, queue, job);
    } else {
        start(flat_kernel<type, id>, {flat_ctas(job.w, flat_pieces), flat_threads}, queue, job);
    }
}

void start_job(const Quantize& job, const Queue& queue) {
    if (!is_dense(job)) return start_job<>(job, queue);
    visit_half(job.w.type, [&]<DType type>() { start_dense<type>(job, without_pdl(queue)); });
}

/// For each format that x has in `format_pairs`, and that has block scales.
template <DType type, int pair = 0>
void start_tiles(const QuantizeTiles& job, const Queue& queue) {
    constexpr Format format = format_pairs[pair].x;
    if constexpr (has_byte_scales(format) && format_pairs[pair].x_terms() == 1) {
        const LaunchShape shape{job.tiles.tiles * ctas_per_tile(job), flat_threads,
                                expert_table_bytes(job.tiles.experts.count)};
        if (job.format == format)
            return start(quantize_tiles_kernel<type, int(format)>, shape, queue, job);
    }
    if constexpr (pair + 1 < pair_count) start_tiles<type, pair + 1>(job, queue);
}

void start_job(const QuantizeTiles& job, const Queue& queue) {
    visit_half(job.x.type, [&]<DType type>() {
        if (job.maxima) start(part_amax_kernel<type>, {job.parts, flat_threads}, queue, job);
        if (job.format != Format::nvfp4x2) return start_tiles<type>(job, queue);
        const LaunchShape shape{job.tiles.tiles * tile_height(job), flat_threads,
                                expert_table_bytes(job.tiles.experts.count)};
        start(quantize_terms_kernel<type>, shape, queue, job);
    });
}

void start_job(const TileScales& job, const Queue& queue) {
    const int blocks = int(job.block_rows() * job.runs());
    start(tile_scales_kernel<TileScales>,
          {blocks, TileScales::threads, expert_table_bytes(job.experts.count)}, queue, job);
}

/// Pieces for each thread to keep in registers, or 0 if x is read twice. While an SM has little of
/// x, more threads shorten the wait. Fewer take less room for the same values, and all that an SM
/// gets may then fit beside a product.
int pieces_to_keep(const QuantizeRows& job, int sm_count) {
    const int64_t depth = job.codes.cols, sm_values = ceil_div(job.x.rows, sm_count) * depth;
    // A norm's bits follow from this number, and must not depend on the other tokens.
    if (job.norm.weight.data) return depth <= 4096 ? 2 : 4;
    if (job.x.type == DType::e4m3 || job.by_tile || job.x.cols % job.piece != 0) return 0;
    if (sm_values <= 8192) return 2;
    if (sm_values <= 16384) return job.has_room ? 8 : 2;
    return depth <= 16384 ? 4 : depth <= 8 * job.piece * max_row_threads ? 8 : 0;
}

template <DType type>
auto rows_kernel(const QuantizeRows& job, int kept) {
    if (job.codes.type == type)
        return kept == 2 ? normalize_rows_kernel<type, 2, false>
                         : normalize_rows_kernel<type, 4, false>;
    if (job.norm.weight.data)
        return kept == 2 ? normalize_rows_kernel<type, 2, true>
                         : normalize_rows_kernel<type, 4, true>;
    return kept == 2   ? quantize_rows_kernel<type, 2>
           : kept == 4 ? quantize_rows_kernel<type, 4>
           : kept == 8 ? quantize_rows_kernel<type, 8>
                       : quantize_rows_twice_kernel<type>;
}

void start_job(const QuantizeRows& job, const Queue& queue) {
    const int tokens = int(job.x.rows), sm_count = facts(queue.device).sm_count;
    const int kept = pieces_to_keep(job, sm_count);
    const auto kernel = job.x.type == DType::bf16  ? rows_kernel<DType::bf16>(job, kept)
                        : job.x.type == DType::f16 ? rows_kernel<DType::f16>(job, kept)
                                                   : quantize_rows_twice_kernel<DType::e4m3>;
    const int pieces = kept ? kept : tokens <= sm_count ? 2 : 4;
    const int64_t wanted = round_up(ceil_div(job.codes.cols, job.piece * pieces), 32);
    // Larger CTAs of the kernel that reads twice would not fit beside a product.
    const int threads = int(kept ? wanted : lesser<int64_t>(wanted, 512));
    // A GPU starts CTAs too slowly for each of many short rows to have its own.
    const int rows = tokens > sm_count / 2 ? greater(1, 128 / threads) : 1;
    start(kernel, {.blocks = ceil_div(tokens, rows), .threads = threads, .rows = rows}, queue, job);
}

void start_job(const NormalizeRows& job, const Queue& queue) {
    if (job.fits_registers())
        return start_job(QuantizeRows{.x = job.x, .codes = job.out, .norm = job.norm}, queue);
    const int threads = int(lesser<int64_t>(round_up(ceil_div(job.x.cols, 8), 32), 512));
    start(normalize_rows_twice_kernel<NormalizeRows>, {int(job.x.rows), threads}, queue, job);
}

void start_job(const Gather& job, const Queue& queue) {
    const int share = int(ceil_div(job.out.rows, facts(queue.device).sm_count));
    // Small CTAs leave room for the product's to start beside them.
    const int threads = share > 4 ? max_gather_threads : max_gather_threads / 4;
    start(gather_kernel, {int(ceil_div(job.out.rows, share)), threads}, queue, job, share);
}

}  // namespace

void run(const Job& job, const Queue& queue) {
    std::visit([&](const auto& work) { start_job(work, queue); }, job);
}

}  // namespace tilewright::detail::gpu
