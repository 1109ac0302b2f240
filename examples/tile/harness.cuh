// Runs an example's C = A * B^T on the GPU and compares it with a scalar product.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include <tilewright/tile.cuh>

using Bf16 = tilewright::BFloat16;
using Input = tilewright::TileView<const Bf16>;
using Output = tilewright::TileView<float>;

inline void succeed(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::printf("CUDA: %s\n", cudaGetErrorString(status));
    std::exit(1);
}

template <class T>
T* upload(const std::vector<T>& values) {
    T* pointer = nullptr;
    succeed(cudaMalloc(&pointer, values.size() * sizeof(T)));
    succeed(cudaMemcpy(pointer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return pointer;
}

/// If not, it says that the example is skipped.
inline bool gpu_has(tilewright::Feature feature) {
    cudaDeviceProp gpu{};
    const bool has = cudaGetDeviceProperties(&gpu, 0) == cudaSuccess &&
                     tilewright::Target::of_device(gpu.major, gpu.minor).has(feature);
    if (!has) std::printf("skipped: no GPU with %s\n", info(feature).description);
    return has;
}

/// The exit status: 0 if `launch` gives the product, and 77 if no GPU here has `feature`.
template <class Launch>
int check_gemm(tilewright::Feature feature, Launch launch) {
    if (!gpu_has(feature)) return 77;

    // No extent is a multiple of a tile, and small integers make every sum exact. Rows start at
    // multiples of 16 bytes, as cp.async and TMA need, and the gaps between them are not zero.
    constexpr int m = 200, n = 141, k = 299, stride = 304;
    const auto entry = [](unsigned index) { return float(index * 2654435761u >> 29) - 3; };
    std::vector<Bf16> rows((m + n) * stride);  // A, then B
    for (unsigned i = 0; i < rows.size(); ++i) rows[i] = entry(i * i);
    std::vector<float> c(m * n, 0.5f);
    Bf16* inputs = upload(rows);
    float* output = upload(c);

    launch(Input{inputs, {m, k}, {stride, 1}}, Input{inputs + m * stride, {n, k}, {stride, 1}},
           Output{output, {m, n}, {n, 1}});
    succeed(cudaGetLastError());
    succeed(cudaMemcpy(c.data(), output, c.size() * sizeof(float), cudaMemcpyDeviceToHost));
    succeed(cudaFree(inputs));
    succeed(cudaFree(output));

    int wrong = 0;
    for (int i = 0; i < m * n; ++i) {
        float sum = 0;
        for (unsigned x = i / n * stride, y = (m + i % n) * stride; x % stride < k; ++x, ++y) {
            sum += entry(x * x) * entry(y * y);
        }
        wrong += c[i] != sum;
    }
    std::printf("%d x %d x %d: %d wrong\n", m, n, k, wrong);
    return wrong != 0;
}
