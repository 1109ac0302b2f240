// NVIDIA's own NVFP4 GEMMs, on random codes and scales, against a product computed on the host.
// Compile with -DPEER_CTAS=0 for sm_120, 1 for sm_100 and 2 for sm_100's CTA pairs.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cmath>
#include <cstdio>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <random>
#include <vector>

using cute::Int;
using cute::Shape;

#if PEER_CTAS == 0
using Arch = cutlass::arch::Sm120;
using Tile = Shape<Int<128>, Int<128>, Int<128>>;
using Cluster = Shape<Int<1>, Int<1>, Int<1>>;
using MainSchedule = cutlass::gemm::collective::KernelScheduleAuto;
using StoreSchedule = cutlass::epilogue::collective::EpilogueScheduleAuto;
#elif PEER_CTAS == 1
using Arch = cutlass::arch::Sm100;
using Tile = Shape<Int<128>, Int<128>, Int<256>>;
using Cluster = Shape<Int<1>, Int<2>, Int<1>>;
using MainSchedule = cutlass::gemm::KernelTmaWarpSpecialized1SmNvf4Sm100;
using StoreSchedule = cutlass::epilogue::TmaWarpSpecialized1Sm;
#else
using Arch = cutlass::arch::Sm100;
using Tile = Shape<Int<256>, Int<256>, Int<256>>;
using Cluster = Shape<Int<2>, Int<2>, Int<1>>;
using MainSchedule = cutlass::gemm::KernelTmaWarpSpecialized2SmNvf4Sm100;
using StoreSchedule = cutlass::epilogue::TmaWarpSpecialized2Sm;
#endif

using Nvfp4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
using Rows = cutlass::layout::RowMajor;
using BlockScaled = cutlass::arch::OpClassBlockScaledTensorOp;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, BlockScaled, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, Rows, 4, float, Rows, 4, StoreSchedule>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, BlockScaled, Nvfp4, Rows, 32, Nvfp4, cutlass::layout::ColumnMajor, 32, float, Tile,
    Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>,
    MainSchedule>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

struct Operand {
    std::vector<unsigned char> codes, scales;
    std::vector<float> values;

    // Scales stay within [0.5, 2), so that every sum is exact in fp32.
    Operand(int rows, int k, std::mt19937& random)
        : codes(rows * k / 2), scales((rows + 127) / 128 * 128 * (k / 16)), values(rows * k) {
        const float magnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
        for (int r = 0; r < rows; ++r) {
            for (int s = 0; s < k / 16; ++s) {
                const int exponent = 6 + random() % 2, mantissa = random() % 4 * 2;
                const int tile = r / 128 * (k / 64) + s / 4;
                scales[512 * tile + 16 * (r % 32) + 4 * (r % 128 / 32) + s % 4] =
                    exponent << 3 | mantissa;
                for (int i = r * k + 16 * s; i < r * k + 16 * (s + 1); ++i) {
                    const int code = random() % 16;
                    codes[i / 2] |= code << 4 * (i % 2);
                    values[i] = (code & 8 ? -1 : 1) * magnitudes[code & 7] *
                                std::ldexp(1 + mantissa / 8.0f, exponent - 7);
                }
            }
        }
    }
};

template <class T>
const T* upload(const std::vector<unsigned char>& bytes) {
    void* pointer = nullptr;
    cudaMalloc(&pointer, bytes.size());
    cudaMemcpy(pointer, bytes.data(), bytes.size(), cudaMemcpyHostToDevice);
    return static_cast<const T*>(pointer);
}

int wrong_results(int m, int n, int k) {
    std::mt19937 random(m + n + k);
    const Operand a(m, k, random), b(n, k, random);
    float* d = nullptr;
    cudaMalloc(&d, sizeof(float) * m * n);

    using Scales = Mainloop::Sm1xxBlkScaledConfig;
    const auto shape = cute::make_shape(m, n, k, 1);
    const auto stride = [](int64_t row) { return cute::make_stride(row, Int<1>{}, int64_t{0}); };
    const Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        shape,
        {upload<cutlass::float_e2m1_t>(a.codes), stride(k), upload<cutlass::float_e2m1_t>(b.codes),
         stride(k), upload<cutlass::float_ue4m3_t>(a.scales), Scales::tile_atom_to_shape_SFA(shape),
         upload<cutlass::float_ue4m3_t>(b.scales), Scales::tile_atom_to_shape_SFB(shape)},
        {{1.0f, 0.0f}, nullptr, stride(n), d, stride(n)}};
    void* workspace = nullptr;
    cudaMalloc(&workspace, Gemm::get_workspace_size(arguments));
    if (Gemm::can_implement(arguments) != cutlass::Status::kSuccess ||
        Gemm{}.run(arguments, workspace) != cutlass::Status::kSuccess ||
        cudaDeviceSynchronize() != cudaSuccess) {
        std::printf("%d x %d x %d did not run\n", m, n, k);
        return m * n;
    }

    std::vector<float> result(m * n);
    cudaMemcpy(result.data(), d, sizeof(float) * m * n, cudaMemcpyDeviceToHost);
    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
        double sum = 0;
        for (int j = 0; j < k; ++j) sum += a.values[i / n * k + j] * b.values[i % n * k + j];
        wrong += result[i] != sum;
    }
    std::printf("%d x %d x %d: %d wrong\n", m, n, k, wrong);
    return wrong;
}

int main(int argc, char** argv) {
    if (argc == 4) return wrong_results(atoi(argv[1]), atoi(argv[2]), atoi(argv[3])) != 0;
    // The second has ragged edges, wraps the stage ring, and has more tiles than resident blocks.
    return wrong_results(256, 256, 512) + wrong_results(1000, 1160, 2304) != 0;
}
