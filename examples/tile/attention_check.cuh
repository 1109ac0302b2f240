// Runs an example's causal attention on the GPU and compares it with one in double precision.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "harness.cuh"

/// The exit status: 0 if `attention` is right, and 77 if no GPU here has wgmma.
template <class Attention>
int check_attention(Attention attention) {
    if (!gpu_has(tilewright::Feature::wgmma)) return 77;

    // No tile divides the tokens. The second head's scores are so large that exp would overflow.
    constexpr int heads = 2, tokens = 300, width = 128, count = heads * tokens * width;
    std::mt19937 random(0);
    std::normal_distribution<float> normal;
    std::vector<Bf16> q(count), k(count), v(count), out(count);
    for (int i = 0; i < count; ++i) {
        q[i] = normal(random) * (i < count / 2 ? 1 : 50);
        k[i] = normal(random);
        v[i] = normal(random);
    }
    Bf16* output = upload(out);
    attention(upload(q), upload(k), upload(v), output, heads, tokens, nullptr);
    succeed(cudaMemcpy(out.data(), output, count * sizeof(Bf16), cudaMemcpyDeviceToHost));

    int wrong = 0;
    for (int row = 0; row < heads * tokens; ++row) {
        const int first = row / tokens * tokens;
        std::vector<double> weights(row + 1 - first);
        for (int i = 0; i < int(weights.size()) * width; ++i) {
            weights[i / width] +=
                q[row * width + i % width] * k[first * width + i] / std::sqrt(width);
        }
        const double top = *std::max_element(weights.begin(), weights.end());
        double total = 0;
        for (double& weight : weights) total += weight = std::exp(weight - top);
        for (int column = 0; column < width; ++column) {
            double sum = 0, magnitude = 0;
            for (size_t key = 0; key < weights.size(); ++key) {
                const double term = weights[key] / total * v[(first + key) * width + column];
                sum += term;
                magnitude += std::abs(term);
            }
            // Each weight and the result are rounded to bf16, by at most 2^-8 each.
            wrong += !(std::abs(out[row * width + column] - sum) <= magnitude / 128);
        }
    }
    std::printf("%d heads of %d tokens: %d wrong\n", heads, tokens, wrong);
    return wrong != 0;
}
