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
constexpr Format formats[] = {Format::nvfp4, Format::mxfp4};
constexpr DType activation_types[] = {DType::bf16, DType::f16};

bool prints_digests = false;
int failures = 0;

std::string bytes_of(const ConstMatrixView& matrix) {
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

/// Random codes with scales of 1/2, 1 or 2, and their values by the formats' definitions.
struct Weights {
    Matrix codes, scales, values;

    Weights(Format format, int64_t n, int64_t k, std::mt19937& random)
        : codes(DType::u8, n, k / 2),
          scales(DType::u8, n, k / (format == Format::nvfp4 ? 16 : 32)),
          values(DType::f32, n, k) {
        constexpr float magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
        const int64_t block = k / scales.view().cols;
        for (int64_t start = 0; start < n * k; start += block) {
            const int exponent = int(random() % 3) - 1;
            scales.view().at<uint8_t>(0, start / block) =
                format == Format::nvfp4 ? (7 + exponent) << 3 : 127 + exponent;
            for (int64_t i = start; i < start + block; ++i) {
                const uint8_t byte = i % 2 ? codes.view().at<uint8_t>(0, i / 2) : random();
                codes.view().at<uint8_t>(0, i / 2) = byte;
                const int code = byte >> 4 * (i % 2) & 15;
                values.view().at<float>(0, i) =
                    std::ldexp(code & 8 ? -magnitudes[code & 7] : magnitudes[code], exponent);
            }
        }
    }
};

void run_linear(Format format, DType type, const std::string& config, int64_t m, int64_t n,
                int64_t k) {
    std::mt19937 random(m * n + k);
    const Weights w(format, n, k, random);
    const auto activation = [&](int64_t, int64_t) {
        return prints_digests ? std::ldexp(int(random() % 511) - 255, -int(random() % 12))
                              : int(random() % 5) - 2;
    };
    const Matrix x = make_f32(m, k, activation), bias = make_f32(1, n, activation);

    const Matrix codes = convert(w.codes, DType::u8, gpu),
                 scales = convert(w.scales, DType::u8, gpu);
    const Matrix device_bias = convert(bias, DType::f32, gpu);
    const Matrix y = linear(convert(x, type, gpu), pack({format, codes, scales}),
                            {.bias = device_bias, .config = config});
    const std::string name = std::string(info(format).name) + " " + info(type).name + " " + config;
    if (prints_digests) {
        std::printf("%016zx %s\n", std::hash<std::string>{}(bytes_of(y)), name.c_str());
        return;
    }
    const Matrix expected = make_f32(m, n, [&](int64_t i, int64_t j) {
        float sum = bias.view().at<float>(0, j);
        for (int64_t d = 0; d < k; ++d)
            sum += x.view().at<float>(i, d) * w.values.view().at<float>(j, d);
        return sum;
    });
    expect_same(name, bytes_of(y), bytes_of(convert(expected, type, Device::cpu())));
}

/// For each kernel, one configuration of each way to divide the work.
std::map<std::string, std::map<std::string, Candidate>> list_configs(Format format, DType type) {
    std::map<std::string, std::map<std::string, Candidate>> kernels;
    for (const int m : {1, 16, 32, 64, 128, 256, 1024}) {
        for (const int n : {256, 5000}) {
            const ExplainOptions options{.activations = type, .target = "sm_90a", .sm_count = 132};
            for (const Candidate& candidate : explain(m, n, 8192, format, options).candidates) {
                // A name is TILE-OCCUPANCY-DIVISION.
                const size_t tile_end = candidate.config.find('-');
                const std::string division =
                    candidate.config.substr(candidate.config.find('-', tile_end + 1));
                const bool clustered = division.starts_with("-cluster");
                kernels[candidate.config.substr(0, tile_end) + (clustered ? "c" : "")].emplace(
                    division, candidate);
            }
        }
    }
    return kernels;
}

/// Each kernel gets its turn's division, so that all are met across the formats and types.
void run_linear_kernels(Format format, DType type, size_t turn) {
    for (const auto& [kernel, divisions] : list_configs(format, type)) {
        const Candidate& candidate =
            std::next(divisions.begin(), turn++ % divisions.size())->second;
        int tokens = 0, rows = 0;
        std::sscanf(candidate.config.c_str(), "%dx%d", &tokens, &rows);
        // Ragged edges, more tiles than blocks, and enough K to go round the ring.
        const int64_t k = candidate.shared_bytes / (2 * tokens + rows / 2) / 64 * 96 + 32;
        run_linear(format, type, candidate.config, tokens + 3, 2 * rows + 24, k);
    }
}

/// The other kernels must give the same bits as the CPU back end.
void run_other_kernels(Format format) {
    std::mt19937 random(1);
    const Matrix values =
        make_f32(70, 160, [&](int64_t, int64_t) { return int(random() % 2001) / 64.0 - 15; });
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
        run_linear_kernels(Format::nvfp4, DType::bf16, 0);
        return failures != 0;
    }
    if (argc == 2 && std::strcmp(argv[1], "--timed") == 0) {
        run_linear(Format::nvfp4, DType::bf16, "", 256, 256, 512);
        const double seconds = double(std::clock()) / CLOCKS_PER_SEC;
        std::printf("256 x 256 x 512 took %.2f s\n", seconds);
        return failures != 0 || seconds >= 2;
    }
    size_t turn = 0;
    for (const Format format : formats) {
        run_other_kernels(format);
        for (const DType type : activation_types) run_linear_kernels(format, type, turn++);
    }
    for (const std::string& kernel : kernels_never_launched()) {
        std::printf("never launched: %s\n", kernel.c_str());
        ++failures;
    }
    std::printf("%zu kernels, %d failures\n", kernel_count(), failures);
    return failures != 0;
}
