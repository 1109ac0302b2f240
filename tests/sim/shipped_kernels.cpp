// Runs every kernel that the library ships, on whichever CUDA runtime it is linked to.
//
//   (no argument)      checks results whose sums are exact, and that no kernel was left out
//   --digests          prints a digest of results whose sums round, to compare two runtimes by
//   --timed            fails unless a 256 x 256 x 512 product takes under 2 s
//   --without PTX      takes the instructions that start so out of the kernels first
#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <map>
#include <random>

#include <tilewright/gemm.hpp>

#include "intercept.hpp"

using namespace tilewright;

namespace {

constexpr Device gpu = Device::cuda();
constexpr DType activation_types[] = {DType::bf16, DType::f16};

bool prints_digests = false;
int failures = 0;

std::string bytes_of(const ConstMatrixView& matrix) {
    if (matrix.rows * matrix.cols == 0) return "";
    const Matrix copy = convert(matrix, matrix.type, Device::cpu());
    return {static_cast<const char*>(copy.view().data),
            size_t(matrix.rows * matrix.cols * info(matrix.type).bits / 8)};
}

std::string bytes_of(const ConstQuantizedView& q) {
    return bytes_of(q.codes) + bytes_of(q.scales) + bytes_of(q.global_scale);
}

void expect_same(const std::string& what, const std::string& result, const std::string& expected) {
    if (result == expected) return;
    std::printf("wrong: %s\n", what.c_str());
    ++failures;
}

template <class Value>
Matrix make_f32(int64_t rows, int64_t cols, Value value) {
    Matrix matrix(DType::f32, rows, cols);
    for (int64_t i = 0; i < rows * cols; ++i)
        matrix.view().at<float>(i / cols, i % cols) = value(i / cols, i % cols);
    return matrix;
}

/// Codes of a few bits, with scales that are powers of two.
Quantized make_weights(Format format, int64_t n, int64_t k) {
    std::mt19937 random(n + k);
    constexpr float magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const auto value = [&](int64_t, int64_t column) {
        const float magnitude = column % 16 == 5 ? 6 : magnitudes[random() % 8];
        return random() % 2 ? magnitude : -magnitude;
    };
    Quantized w = quantize(make_f32(n, k, value), format);
    const MatrixView scales = w.view().scales;
    for (int64_t i = 0; i < scales.rows * scales.cols; ++i) {
        const int exponent = int(random() % 3) - 1;
        if (info(format).scale == DType::ue4m3) {
            scales.at<uint8_t>(0, i) = (7 + exponent) << 3;
        } else if (info(format).scale == DType::ue8m0) {
            scales.at<uint8_t>(0, i) = 127 + exponent;
        } else {
            scales.at<float>(0, i) = std::ldexp(1, exponent);
        }
    }
    w.view().global_scale.at<float>(0, 0) = 0.125;
    return w;
}

void run_linear(const Quantized& w, DType type, const std::string& config, int64_t m) {
    const Format format = w.view().format;
    const int64_t n = w.view().rows(), k = w.view().cols();
    std::mt19937 random(m * n + k);

    const auto activation = [&](int64_t, int64_t) {
        return prints_digests ? std::ldexp(int(random() % 511) - 255, -int(random() % 12))
                              : int(random() % 5) - 2;
    };
    const Matrix x = make_f32(m, k, activation), bias = make_f32(1, n, activation);

    const auto upload = [](const MatrixView& part) { return convert(part, part.type, gpu); };
    const Matrix codes = upload(w.view().codes), scales = upload(w.view().scales);
    const Matrix global_scale = upload(w.view().global_scale);
    const Matrix device_bias = upload(bias.view());
    const Packed packed = pack({format, codes, scales, global_scale});
    if (config.empty()) expect_same("unpack", bytes_of(unpack(packed)), bytes_of(w));
    const Matrix y = linear(convert(x, type, gpu), packed, {.bias = device_bias, .config = config});
    const std::string name = std::string(info(format).name) + " " + info(type).name + " " + config;
    if (prints_digests) {
        std::printf("%016zx %s\n", std::hash<std::string>{}(bytes_of(y)), name.c_str());
        return;
    }
    const Matrix values = dequantize(w);
    const Matrix expected = make_f32(m, n, [&](int64_t i, int64_t j) {
        float sum = bias.view().at<float>(0, j);
        for (int64_t d = 0; d < k; ++d)
            sum += x.view().at<float>(i, d) * values.view().at<float>(j, d);
        return sum;
    });
    expect_same(name, bytes_of(y), bytes_of(convert(expected, type, Device::cpu())));
}

struct Config {
    std::string name, division;
    int tokens = 0, rows = 0, shared_bytes = 0;

    /// On ragged edges, with more tiles than blocks, and with enough K to go round the ring.
    void run(Format format, DType type) const {
        const int64_t k = shared_bytes / (2 * tokens + rows / 2) / 64 * 96 + 32;
        run_linear(make_weights(format, rows + 24, k), type, name, tokens + 3);
    }
};

/// For each kernel, one configuration of each way to divide the work.
std::map<std::string, std::map<std::string, Config>> list_configs(Format format, DType type) {
    std::map<std::string, std::map<std::string, Config>> kernels;
    for (const int m : {1, 16, 32, 64, 128, 256, 1024}) {
        for (const int n : {256, 5000}) {
            const ExplainOptions options{.activations = type, .target = "sm_90a", .sm_count = 132};
            for (const Candidate& candidate : explain(m, n, 8192, format, options).candidates) {
                // A name is TOKENSxROWS...-OCCUPANCY-DIVISION, and clusters have their own kernels.
                const std::string& name = candidate.config;
                const size_t tile_end = name.find('-');
                if (tile_end == name.npos) continue;  // the kernel without tensor cores
                Config config{name, name.substr(name.find('-', tile_end + 1)), 0, 0,
                              candidate.shared_bytes};
                std::sscanf(name.c_str(), "%dx%d", &config.tokens, &config.rows);
                const char* grid = config.division.starts_with("-cluster") ? "c" : "";
                kernels[name.substr(0, tile_end) + grid].emplace(config.division, config);
            }
        }
    }
    return kernels;
}

/// Kernels take the divisions in turn, and start elsewhere for each format and type.
void run_each_kernel(Format format, DType type, size_t turn) {
    for (const auto& [kernel, divisions] : list_configs(format, type)) {
        std::next(divisions.begin(), turn++ % divisions.size())->second.run(format, type);
    }
}

/// Each division once, on its smallest tile.
void run_each_division(Format format, DType type) {
    std::map<std::string, Config> smallest;
    for (const auto& [kernel, divisions] : list_configs(format, type)) {
        for (const auto& [division, config] : divisions) {
            Config& best = smallest.emplace(division, config).first->second;
            if (config.tokens * config.rows < best.tokens * best.rows) best = config;
        }
    }
    for (const auto& [division, config] : smallest) config.run(format, type);
}

/// Scales too far apart for 16-bit operands send weights to the kernel without tensor cores.
void run_plain_kernel(DType type) {
    const Quantized w = make_weights(Format::mxfp4, 40, 160);
    w.view().scales.at<uint8_t>(0, 0) = 0;
    run_linear(w, type, "", 5);
}

/// The other kernels must give the same bits as the CPU back end.
void run_other_kernels(Format format) {
    std::mt19937 random(1);
    const Matrix values =
        make_f32(128, 96, [&](int64_t, int64_t) { return int(random() % 2001) / 64.0 - 15; });
    for (const DType type : {DType::bf16, DType::f16, DType::f32, DType::f64}) {
        const Matrix w = convert(values, type, Device::cpu());
        const Matrix device_w = convert(convert(values, DType::f32, gpu), type, gpu);
        expect_same("convert", bytes_of(device_w), bytes_of(w));
        const Quantized q = quantize(w, format), device_q = quantize(device_w, format);
        expect_same("quantize", bytes_of(device_q), bytes_of(q));
        expect_same("dequantize", bytes_of(dequantize(device_q)), bytes_of(dequantize(q)));
        expect_same("concat", bytes_of(concat({device_q, device_q})), bytes_of(concat({q, q})));
        expect_same("unpack", bytes_of(unpack(pack(device_q))), bytes_of(q));
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (!has_hopper()) {
        std::puts("skipped: no GPU of capability 9.0");
        return 77;
    }
    prints_digests = argc == 2 && std::strcmp(argv[1], "--digests") == 0;
    if (argc == 3 && std::strcmp(argv[1], "--without") == 0) {
        remove_instructions(argv[2]);
        run_each_division(Format::nvfp4, DType::bf16);
        return failures != 0;
    }
    if (argc == 2 && std::strcmp(argv[1], "--timed") == 0) {
        run_linear(make_weights(Format::nvfp4, 256, 512), DType::bf16, "", 256);
        const double seconds = double(std::clock()) / CLOCKS_PER_SEC;
        std::printf("256 x 256 x 512 took %.2f s\n", seconds);
        return failures != 0 || seconds >= 2;
    }
    run_each_division(Format::nvfp4, DType::bf16);
    for (const DType type : activation_types) run_plain_kernel(type);
    size_t turn = 0;
    for (int index = 0; index < format_count; ++index) {
        const Format format = Format(index);
        run_other_kernels(format);
        for (const DType type : activation_types) run_each_kernel(format, type, turn++);
    }
    for (const std::string& kernel : kernels_never_launched()) {
        std::printf("never launched: %s\n", kernel.c_str());
        ++failures;
    }
    std::printf("%zu kernels, %d failures\n", kernel_count(), failures);
    return failures != 0;
}
