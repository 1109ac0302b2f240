// Step 8: NVFP4 on sm_120. One thread fills a ring with codes and scales, and 4 x 2 warps multiply
// a 128 x 128 x 128 tile with the block-scaled mma.sync. Scales are in 128x4 order.
#include <numeric>
#include <random>
#include <tilewright/format/codec.hpp>
#include <tilewright/pipeline/tensor_map.hpp>

#include "harness.cuh"

using namespace tilewright;

constexpr int rows = 128, depth = 128, stages = 2, block = 16;
using Mma = BlockMma<TiledMma{"sm120_mxf4nvf4_m16n8k64_ue4m3_vs16"_mma, "(4,2,1)"_layout}, rows,
                     rows, depth>;

// TMA sees a tile's bytes, and ldmatrix its codes.
constexpr SharedLayout bytes = shared_tile(SwizzleMode::bytes64, Major::k, 8, {rows, depth / 2});
constexpr SharedLayout codes = shared_tile(SwizzleMode::bytes64, Major::k, 4, {rows, depth});
constexpr int scale_columns = depth / block;

struct alignas(1024) Part {
    uint8_t codes[rows * depth / 2];
    uint8_t scales[rows * scale_columns];
};

struct Nvfp4 {
    TensorMap codes;
    const uint8_t* scales;
};

/// The four scales that this thread supplies to its atom number `index`.
template <Partition partition>
__device__ uint32_t scale_word(const Part& part, int index) {
    const auto [row, column] = row_column_at<partition>(threadIdx.x, 4 * index);
    return reinterpret_cast<const uint32_t&>(
        scale_128x4_view(part.scales, rows, scale_columns)(row, column));
}

__global__ void gemm(const __grid_constant__ Nvfp4 a, const __grid_constant__ Nvfp4 b, Output c,
                     int steps) {
    __shared__ Part parts[stages][2];
    __shared__ uint64_t barriers[2 * stages];
    const StageRing ring(shared_address(barriers), stages);
    if (threadIdx.x == 0) ring.init(Mma::threads);
    __syncthreads();

    RingCursor cursor;
    if (warp_index() == Mma::threads / 32) {  // the producer
        if (!elect_one()) return;
        for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
            const Mbarrier full = ring.acquire(cursor, 2 * sizeof(Part));
            const auto load = [&](Part& to, const Nvfp4& from, int tile) {
                tma_load(shared_address(to.codes), from.codes, tile * rows, step * depth / 2, full);
                bulk_load(shared_address(to.scales),
                          from.scales + (tile * steps + step) * sizeof to.scales, sizeof to.scales,
                          full);
            };
            load(parts[cursor.stage][0], a, blockIdx.x);
            load(parts[cursor.stage][1], b, blockIdx.y);
        }
        return;
    }

    CRegisters<Mma::atom> sums[Mma::n_repeats][Mma::m_repeats] = {};
    for (int step = 0; step < steps; ++step, ring.advance(cursor)) {
        const auto& [a_part, b_part] = parts[cursor.stage];
        ARegisters<Mma::atom> a_codes[Mma::k_repeats][Mma::m_repeats];
        BRegisters<Mma::atom> b_codes[Mma::k_repeats][Mma::n_repeats];
        ring.wait(cursor);
        load_shared<TiledCopy{"ldmatrix_x4"_copy, Mma::a, 4}, codes>(
            a_codes, shared_address(a_part.codes), threadIdx.x);
        load_shared<TiledCopy{"ldmatrix_x4"_copy, Mma::b, 4}, codes>(
            b_codes, shared_address(b_part.codes), threadIdx.x);
        for (int k = 0; k < Mma::k_repeats; ++k) {
            for (int n = 0; n < Mma::n_repeats; ++n) {
                for (int m = 0; m < Mma::m_repeats; ++m) {
                    mma<Mma::atom>(sums[n][m], a_codes[k][m], b_codes[k][n],
                                   scale_word<Mma::a_scales>(a_part, k * Mma::m_repeats + m),
                                   scale_word<Mma::b_scales>(b_part, k * Mma::n_repeats + n));
                }
            }
        }
        fence_async_proxy();
        ring.release(cursor.stage);
    }
    store_tile<Mma::c>(c.tile<rows, rows>(blockIdx.x, blockIdx.y), threadIdx.x, sums);
}

/// Random codes, with scales of 1, 2 or 4, so that every sum is exact.
Nvfp4 make_operand(int count, int k, std::vector<float>& values) {
    std::mt19937 random(count);
    std::vector<uint8_t> packed(count * k / 2), scales(scale_128x4_bytes(count, k / block));
    for (int i = 0; i < count * k; ++i) {
        uint8_t& scale = scale_128x4_view(scales.data(), count, k / block)(i / k, i % k / block);
        if (i % block == 0) scale = encode<DType::ue4m3>(float(1 << random() % 3));
        const uint32_t code = random() % 16;
        packed[i / 2] |= code << i % 2 * 4;
        values.push_back(decode<DType::e2m1>(code) * decode<DType::ue4m3>(scale));
    }
    return {make_tensor_map<bytes>(upload(packed), count, k / 2, k / 2), upload(scales)};
}

int main() {
    if (!gpu_has(Feature::mma_mxf4nvf4_4x_ue4m3)) return 77;
    constexpr int m = 200, n = 141, k = 3 * depth;
    std::vector<float> a, b, c(m * n);
    float* output = upload(c);
    gemm<<<dim3(ceil_div(m, rows), ceil_div(n, rows)), Mma::threads + 32>>>(
        make_operand(m, k, a), make_operand(n, k, b), {output, {m, n}, {n, 1}}, k / depth);
    succeed(cudaMemcpy(c.data(), output, c.size() * sizeof(float), cudaMemcpyDeviceToHost));

    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
        wrong += c[i] != std::inner_product(&a[i / n * k], &a[i / n * k] + k, &b[i % n * k], 0.0f);
    }
    std::printf("%d x %d x %d: %d wrong\n", m, n, k, wrong);
    return wrong != 0;
}
