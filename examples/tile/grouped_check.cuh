// Runs the grouped GEMM on ragged and empty problems, and compares it with scalar products.
#pragma once

#include <algorithm>
#include <array>

#include "harness.cuh"

/// C = A * B^T, where A is m by k and B is n by k. Any of the three may be 0. Rows start at
/// multiples of 16 bytes, and n is a multiple of 8.
struct Problem {
    const Bf16 *a, *b;
    Bf16* c;
    int m, n, k;
    int a_stride, b_stride, c_stride;
};

/// Small integers make every sum exact. The gaps between rows hold them too.
inline std::vector<Bf16> small_integers(unsigned count, unsigned seed) {
    std::vector<Bf16> values(count);
    for (unsigned i = 0; i < count; ++i)
        values[i] = float((i + seed) * (i + seed) * 2654435761u >> 29) - 3;
    return values;
}

/// Counts the wrong elements of the results, the gaps between their rows included.
template <class Launch>
int count_wrong(const std::vector<std::array<int, 3>>& shapes, Launch launch) {
    std::vector<Problem> problems;
    std::vector<std::vector<Bf16>> expected;
    for (const auto& [m, n, k] : shapes) {
        const int stride = tilewright::round_up(k, 8), seed = m + n + k;
        const auto a = small_integers(m * stride, seed),
                   b = small_integers(n * (stride + 8), 2 * seed);
        auto c = small_integers(m * (n + 8), 3 * seed);
        problems.push_back({upload(a), upload(b), upload(c), m, n, k, stride, stride + 8, n + 8});
        for (int i = 0; i < m * n; ++i) {
            float sum = 0;
            for (int x = 0; x < k; ++x)
                sum += float(a[i / n * stride + x]) * float(b[i % n * (stride + 8) + x]);
            c[i / n * (n + 8) + i % n] = sum;
        }
        expected.push_back(c);
    }
    Problem* on_device = upload(problems);
    launch(on_device, int(problems.size()));
    succeed(cudaGetLastError());

    int wrong = 0;
    for (std::size_t i = 0; i < problems.size(); ++i) {
        const Problem& p = problems[i];
        std::vector<Bf16> c(expected[i].size());
        succeed(cudaMemcpy(c.data(), p.c, c.size() * sizeof(Bf16), cudaMemcpyDeviceToHost));
        for (std::size_t j = 0; j < c.size(); ++j) wrong += float(c[j]) != float(expected[i][j]);
        for (const Bf16* data : {p.a, p.b, static_cast<const Bf16*>(p.c)})
            succeed(cudaFree(const_cast<Bf16*>(data)));
    }
    succeed(cudaFree(on_device));
    return wrong;
}

/// The exit status, as for `check_gemm`.
template <class Maps, class Launch>
int check_grouped(Launch launch) {
    if (!gpu_has(tilewright::Feature::wgmma)) return 77;
    std::vector<std::array<int, 3>> shapes = {{200, 136, 299}, {0, 64, 64}, {1, 8, 1},
                                              {130, 24, 0},    {17, 0, 40}, {33, 264, 72},
                                              {0, 0, 0}};
    Maps* maps = upload(std::vector<Maps>(shapes.size()));
    int wrong = 0;
    for (const int blocks : {3, 16}) {  // the second round writes other maps over the first one's
        wrong += count_wrong(shapes, [&](const Problem* problems, int count) {
            launch(problems, count, maps, blocks);
        });
        std::rotate(shapes.begin(), shapes.begin() + 2, shapes.end());
    }
    succeed(cudaFree(maps));
    std::printf("%zu problems, twice: %d wrong\n", shapes.size(), wrong);
    return wrong != 0;
}
