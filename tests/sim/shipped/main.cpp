// Runs every kernel that the library ships, on whichever CUDA runtime it is linked to.
//
//   (no argument)      checks the results, and that no kernel was left out
//   --digests          prints a digest of results whose sums round, to compare two runtimes by
//   --timed            fails unless a 256 x 256 x 512 product takes under 2 s
//   --without PTX      takes the instructions that start so out of the kernels first
//   --mma-sync PART... checks that family instead, on any GPU. A part is 16-bit, fp8 or options
//   --tcgen05          checks the kernels that decode weights for those tensor cores
#include <cmath>
#include <cstdio>
#include <ctime>
#include <regex>
#include <tilewright/kernels/dequant/operand_types.hpp>

#include "cases.hpp"
#include "intercept.hpp"

void run_format_kernels() {
    for (int index = 0; index < detail::format_count; ++index) {
        const Format format = Format(index);
        const std::string name = info(format).name;
        for (const DType type : {DType::bf16, DType::f16, DType::f32}) {
            compare_codes("quantize " + name, [&](Device device) {
                return quantize(make_values(128, 128, type, device), format);
            });
        }
        const auto w = [&](Device device) { return make_weights(format, 128, 96, device); };
        compare("dequantize " + name, [&](Device device) { return dequantize(w(device)); });
        compare_codes("concat " + name, [&](Device device) {
            return concat({w(device), w(device)});
        });
        compare_codes("unpack " + name, [&](Device device) { return unpack(pack(w(device))); });
    }
    try {
        const float infinite[16] = {INFINITY};
        quantize(convert({infinite, DType::f32, 1, 16}, DType::f32, gpu), Format::nvfp4);
        std::puts("wrong: infinity was quantized");
        ++failures;
    } catch (const Error&) {
        // Finding the weight at fault takes a kernel of its own.
    }
}

void run_matmul_kernels() {
    using enum Format;
    // A pair for each type that it multiplies in, on shapes that pick each tile.
    const std::pair<Format, Format> pairs[] = {
        {bf16, bf16}, {fp16, fp16}, {fp8_row, fp8_block}, {nvfp4, fp8_block}, {mxfp4, fp16}};
    for (const auto& [a, b] : pairs) {
        for (const auto& [m, n] :
             {std::pair{40, 56}, {150, 120}, {330, 120}, {200, 376}, {330, 248}}) {
            const auto call = [&, a = a, b = b, m = m, n = n](Device device) {
                return matmul(make_weights(a, m, 608, device), make_weights(b, n, 608, device),
                              DType::bf16);
            };
            const std::string name = std::string("matmul ") + info(a).name + " " + info(b).name;
            compare(name + " " + std::to_string(m), call, b == fp8_block ? 0.01 : 0);
        }
    }
    compare("matmul in terms", [](Device device) {
        return matmul(make_values(40, 160, DType::bf16, device),
                      make_weights(int4, 56, 160, device), DType::f32);
    });
    compare("matmul of tiled scales", [](Device device) {
        const Quantized w = make_weights(nvfp4, 128, 64, device);
        return matmul(w, w, DType::f32, {.a_scales = ScaleLayout::tiled_128x4});
    });
    compare("matmul of K = 0", [](Device device) {
        const Matrix empty(DType::bf16, 8, 0, device), c = make_values(8, 8, DType::f32, device);
        return matmul(empty, empty, DType::f32, {.beta = 2, .c = c});
    });
}

void run_mma_sync(std::string_view part) {
    if (part == "options") return run_linear_options();
    const int bits = part == "fp8" ? 8 : 16;
    run_linear_kernels(bits);
    // Blackwell gives some pairings to its block-scaled kernels.
    if (Target{capability(), Suffix::a}.has(Feature::tcgen05_alloc) ||
        (capability() > 90 && bits == 8))
        return;
    failures += count_unlaunched("4sm806KernelILi([0-9]+)", [&](const std::smatch& found) {
        const detail::dequant::Order order =
            detail::dequant::operand_table.rows[std::stoi(found[1])].order();
        if (order.sparse && bits == 8 && capability() == 90) return false;  // see has_sparse_fp8
        return order.operand_bits == bits &&
               order.converts ==
                   (capability() >= 100 && detail::dequant::can_convert(order.format));
    });
}

void run_tcgen05() {
    run_linear_kernels(16);
    run_linear_kernels(8);
    run_linear_divisions();
    failures += count_unlaunched("sm100_dequant");
}

int main(int argc, char** argv) {
    const std::vector<std::string_view> arguments(argv + 1, argv + argc);
    if (argc > 2 && arguments[0] == "--mma-sync") {
        if (capability() < 80) {
            std::puts("skipped: no GPU of capability 8.0 or more");
            return 77;
        }
        family = {"sm_" + std::to_string(capability()), "mma.s",
                  capability() == 90 ? "mma_sync" : ""};
        if (argc == 4 && arguments[1] == "--without") {
            remove_instructions(argv[3]);
            run_linear_divisions();
        } else {
            std::for_each(arguments.begin() + 1, arguments.end(), run_mma_sync);
        }
        std::printf("%d failures\n", failures);
        return failures != 0;
    }
    if (argc > 1 && arguments[0] == "--tcgen05") {
        family = {"sm_" + std::to_string(capability()), "tcgen05"};
        if (argc == 4 && arguments[1] == "--without") {
            remove_instructions(argv[3]);
            run_linear_divisions();
        } else {
            run_tcgen05();
        }
        std::printf("%d failures\n", failures);
        return failures != 0;
    }
    if (!has_hopper()) {
        std::puts("skipped: no GPU of capability 9.0");
        return 77;
    }
    const std::string_view mode = argc > 1 ? argv[1] : "";
    if (mode == "--without" && argc == 3) {
        remove_instructions(argv[2]);
        run_linear_divisions();
        compare("matmul", [](Device device) {
            const Matrix a = make_values(336, 608, DType::bf16, device);
            return matmul(a, a, DType::bf16);
        });
        return failures != 0;
    }
    if (mode == "--timed") {
        run_linear(Format::nvfp4, 256, 256, 512);
        const double seconds = double(std::clock()) / CLOCKS_PER_SEC;
        std::printf("256 x 256 x 512 took %.2f s\n", seconds);
        return failures != 0 || seconds >= 2;
    }
    prints_digests = mode == "--digests";
    run_format_kernels();
    run_matmul_kernels();
    run_linear_options();
    run_linear_kernels(16);
    run_linear_kernels(8);
    if (prints_digests) return failures != 0;
    // Those left out have their own runs.
    failures += count_unlaunched(
        "^(?!.*(sm80|sm90_gemm|sm100|sm120|StagePlain|TileScales|QuantizeTiles|Gather|WeighRows|"
        "GateHalves|Combine|"
        "Masked))");
    std::printf("%zu kernels, %d failures\n", kernel_count(), failures);
    return failures != 0;
}
