// NVIDIA's own 2:4 GEMM for sm_100, with the metadata where its own layout wants it, against a
// product computed on the host. -DPEER_TYPE names the type of A and B.
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cstdio>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <random>

using cute::Int;
using cute::Shape;

using Element = cutlass::PEER_TYPE;
using Arch = cutlass::arch::Sm100;
using Sparse = cutlass::arch::OpClassSparseTensorOp;
using Tile = Shape<Int<128>, Int<128>, Int<128>>;
using Cluster = Shape<Int<1>, Int<1>, Int<1>>;
using Rows = cutlass::layout::RowMajor;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Arch, Sparse, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, Rows, 4, float, Rows, 4, cutlass::epilogue::TmaWarpSpecialized1Sm>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Arch, Sparse, Element, Rows, 32 / sizeof(Element), Element, cutlass::layout::ColumnMajor,
    16 / sizeof(Element), float, Tile, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveoutEpi<Epilogue>,
    cutlass::gemm::KernelSparseTmaWarpSpecialized1SmSm100>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>;
using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

template <class T>
T* zeros(size_t count) {
    T* pointer = nullptr;
    cudaMallocManaged(&pointer, count * sizeof(T));
    cudaMemset(pointer, 0, count * sizeof(T));
    return pointer;
}

int main() {
    constexpr int m = 256, n = 136, k = 512;
    const auto shape = cute::make_shape(m, n, k, 1);
    const auto a_layout = Mainloop::SparseConfig::fill_layoutA(shape);
    const auto metadata_layout = Mainloop::SparseConfig::fill_layoutE(shape);
    Element *kept = zeros<Element>(m * k / 2), *b = zeros<Element>(n * k);
    uint8_t* metadata = zeros<uint8_t>(m * k / 8);
    float *a = zeros<float>(m * k), *d = zeros<float>(m * n);

    std::mt19937 random;
    const auto small = [&] { return float(random() % 9) - 4; };
    for (int i = 0; i < n * k; ++i) b[i] = Element(small());
    for (int i = 0; i < m * k; i += 4) {
        const int first = random() % 3, second = first + 1 + random() % (3 - first);
        kept[i / 2] = Element(a[i + first] = small());
        kept[i / 2 + 1] = Element(a[i + second] = small());
        const int nibble = metadata_layout(i / k, i % k, 0) / 4;
        metadata[nibble / 2] |= (first | second << 2) << nibble % 2 * 4;
    }

    const auto stride = [](int64_t row) { return cute::make_stride(row, Int<1>{}, int64_t{0}); };
    const Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                    shape,
                                    {kept, a_layout, b, stride(k), metadata, metadata_layout},
                                    {{1.0f, 0.0f}, nullptr, stride(n), d, stride(n)}};
    Gemm{}.run(arguments, zeros<char>(1 + Gemm::get_workspace_size(arguments)));
    cudaDeviceSynchronize();
    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum += a[i / n * k + j] * float(b[i % n * k + j]);
        wrong += d[i] != sum;
    }
    std::printf("%d wrong\n", wrong);
}
