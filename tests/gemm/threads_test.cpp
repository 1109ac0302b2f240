// Several threads at once on the CPU. The preset sanitize-thread runs these under TSan.
#include <gtest/gtest.h>

#include <cstdio>
#include <fstream>
#include <thread>
#include <vector>

#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

constexpr int callers = 4, calls = 8;
constexpr int64_t m = 16, n = 512, k = 512;  // large enough for the pool of threads to help

template <class Call>
void from_several_threads(Call call) {
    std::vector<std::jthread> threads;
    threads.reserve(callers);
    for (int caller = 0; caller < callers; ++caller) {
        threads.emplace_back([&, caller] {
            for (int i = 0; i < calls; ++i) call(caller);
        });
    }
}

Matrix filled(int64_t rows, int64_t cols, float value) {
    const std::vector<float> values(rows * cols, value);
    return convert({values.data(), DType::f32, rows, cols}, DType::bf16, Device::cpu());
}

void expect_filled(const Matrix& y, float value) {
    const Matrix wide = convert(y, DType::f32, Device::cpu());
    const auto* first = static_cast<const float*>(wide.view().data);
    EXPECT_EQ(std::count(first, first + m * n, value), m * n);
}

TEST(Threads, ShareOnePackedLayer) {
    const Packed p = pack(quantize(filled(n, k, 2), Format::mxfp4));
    from_several_threads([&](int caller) {
        expect_filled(linear(filled(m, k, float(caller)), p), float(2 * k * caller));
    });
}

TEST(Threads, QuantizeAndPackTheirOwn) {
    const Matrix x = filled(m, k, 1);
    from_several_threads([&](int caller) {
        const Packed p = pack(quantize(filled(n, k, float(caller)), Format::mxfp8));
        expect_filled(linear(x, p), float(k * caller));
    });
}

TEST(Threads, PlanAlike) {
    for (const char* target : {"sm_80", "sm_90a", "sm_100a", "sm_120a"}) {
        const auto plan = [&] {
            const ExplainOptions options{.activations = Format::nvfp4, .target = target};
            return explain(m, n, k, Format::nvfp4, options).candidates[0].config;
        };
        std::vector<std::string> configs(callers);
        from_several_threads([&](int caller) { configs[caller] = plan(); });
        EXPECT_EQ(configs, std::vector(callers, plan()));
    }
}

TEST(Threads, LoadTuningWhileOthersMultiply) {
    const Matrix x = filled(m, k, 1);
    const Packed p = pack(quantize(filled(n, k, 2), Format::mxfp4));
    const std::string path = testing::TempDir() + "tilewright-" + std::to_string(getpid());
    std::ofstream(path) << "tilewright-tuning 1\ndevice cpu\nmxfp4 bf16 " << m << ' ' << n << ' '
                        << k << ' ' << explain(x, p).candidates.back().config << "\nend\n";
    from_several_threads([&](int caller) {
        if (caller == 0) {
            EXPECT_EQ(load_tuning(path), 1U);
        }
        expect_filled(linear(x, p), 2 * k);
        if (caller == 1) forget_tuning();
    });
    forget_tuning();
    std::remove(path.c_str());
}

}  // namespace
}  // namespace tilewright
