// NVIDIA's own block-scaled GEMMs, on random codes and scales, against a product computed on the
// host. Compile with -DPEER_CTAS=0 for sm_120, 1 for sm_100 and 2 for sm_100's CTA pairs. They
// multiply NVFP4, or with -DPEER_MIXED MXFP4 by MXFP6, which go through the padded layouts.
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

#ifdef PEER_MIXED
using A = cutlass::mx_float4_t<cutlass::float_e2m1_t>;
using B = cutlass::mx_float6_t<cutlass::float_e2m3_t>;
constexpr int block = 32, b_bits = 6, alignment = 128;
#else
using A = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
using B = A;
constexpr int block = 16, b_bits = 4, alignment = 32;
#endif

using Rows = cutlass::layout::RowMajor;
using BlockScaled = cutlass::arch::OpClassBlockScaledTensorOp;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, BlockScaled, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, Rows, 4, float, Rows, 4, StoreSchedule>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, BlockScaled, A, Rows, alignment, B, cutlass::layout::ColumnMajor, alignment, float, Tile,
    Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>,
    MainSchedule>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

struct Operand {
    std::vector<unsigned char> codes, scales;
    std::vector<float> values;

    // Elements have two exponent bits. Scales stay near 1, so that every sum is exact in fp32.
    Operand(int rows, int k, int bits, std::mt19937& random)
        : codes(rows * k * bits / 8),
          scales((rows + 127) / 128 * 128 * (k / block)),
          values(rows * k) {
        const int one = 1 << (bits - 3);
        for (int r = 0; r < rows; ++r) {
            for (int s = 0; s < k / block; ++s) {
                const int exponent = -int(random() % 2),
                          eighths = block == 16 ? random() % 4 * 2 : 0;
                const int tile = r / 128 * (k / block / 4) + s / 4;
                scales[512 * tile + 16 * (r % 32) + 4 * (r % 128 / 32) + s % 4] =
                    block == 16 ? (7 + exponent) << 3 | eighths : 127 + exponent;
                for (int i = r * k + block * s; i < r * k + block * (s + 1); ++i) {
                    const int code = random() % (8 * one), power = code / one % 4;
                    for (int bit = 0; bit < bits; ++bit) {
                        codes[(i * bits + bit) / 8] |= (code >> bit & 1) << (i * bits + bit) % 8;
                    }
                    const float fraction = float(code % one) / one;
                    const float magnitude = power ? std::ldexp(1 + fraction, power - 1) : fraction;
                    values[i] = (code >= 4 * one ? -magnitude : magnitude) *
                                std::ldexp(1 + eighths / 8.0f, exponent);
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
    const Operand a(m, k, 4, random), b(n, k, b_bits, random);
    float* d = nullptr;
    cudaMalloc(&d, sizeof(float) * m * n);

    using Scales = Mainloop::Sm1xxBlkScaledConfig;
    const auto shape = cute::make_shape(m, n, k, 1);
    const auto stride = [](int64_t row) { return cute::make_stride(row, Int<1>{}, int64_t{0}); };
    const Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        shape,
        {upload<A::DataType>(a.codes), stride(k), upload<B::DataType>(b.codes), stride(k),
         upload<A::ScaleFactorType>(a.scales), Scales::tile_atom_to_shape_SFA(shape),
         upload<B::ScaleFactorType>(b.scales), Scales::tile_atom_to_shape_SFB(shape)},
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

int main() {
    // The second has ragged edges, goes round the stage ring, and gives a block several tiles.
    const int first = wrong_results(256, 256, 512);
    return first + wrong_results(600, 904, 1792) != 0;
}
