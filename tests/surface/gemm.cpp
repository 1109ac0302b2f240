// Every call and option that the manual shows for <tilewright/gemm.hpp>, on the CPU.
#include <cstdio>
#include <cstdlib>

#include <tilewright/gemm.hpp>

namespace tw = tilewright;
using tw::DType;

namespace {

constexpr int64_t m = 2, k = 32;
constexpr tw::Device cpu = tw::Device::cpu();
constexpr tw::Stream stream = nullptr;
static_assert(tw::Device::cuda(1).is_gpu() && tw::Gate::gpt_oss().limit == 7);

void expect(bool holds, const char* call) {
    if (holds) return;
    std::printf("wrong: %s\n", call);
    std::exit(1);
}

tw::Matrix filled(int64_t rows, int64_t cols, float value, DType type = DType::bf16) {
    return tw::convert(tw::ConstMatrixView{&value, DType::f32, rows, cols, cpu, 0, 0}, type, cpu);
}

float last(const tw::ConstMatrixView& matrix) {
    const tw::Matrix wide(DType::f32, matrix.rows, matrix.cols, cpu);
    const tw::MatrixView values = wide.view();
    tw::convert_into(matrix, values, stream);
    return values.at<float>(matrix.rows - 1, matrix.cols - 1);
}

tw::Quantized weights(int64_t rows, float value) {
    const tw::QuantizeOptions options{.rounding = tw::Rounding::rceil};
    return tw::quantize(filled(rows, k, value), tw::parse_format("MX-FP4"), options, stream);
}

void canonical_data() {
    const tw::Quantized q(tw::Format::nvfp4, k, k, cpu);
    tw::quantize_into(filled(k, k, 3), q.view(), {.global_scale = 0.5f}, stream);
    const tw::QuantizedView own = q.view();
    const tw::ConstQuantizedView parts[] = {q,
                                            {own.format, own.codes, own.scales, own.global_scale}};
    const tw::Quantized whole = tw::concat(parts);
    tw::concat_into(parts, whole.view(), stream);
    const tw::Matrix values = tw::dequantize(whole);
    tw::dequantize_into(whole, values.view(), stream);
    expect(values.view().rows == 2 * k && last(values) == 3, "quantize, concat and dequantize");
}

void integers() {
    const bool scale_per_row = false, has_zero_points = true;
    for (const tw::Format format :
         {tw::Format::int4, tw::Format::int4_g32, tw::Format::int4_g64, tw::Format::int4_row}) {
        const tw::Quantized q(format, 1, 2, cpu, scale_per_row, has_zero_points);
        const tw::BasicQuantizedView<void> own = q.view();
        const tw::BasicMatrixView<void> zero_points = own.zero_points;
        own.codes.at<uint8_t>(0, 0) = 0xF0;
        own.scales.at<float>(0, 0) = own.global_scale.at<float>(0, 0) = 2;
        zero_points.at<uint8_t>(0, 0) = 3;
        const tw::Packed p = tw::pack(q);
        const tw::BasicOperand<const void> x = tw::ConstMatrixView(own.scales);
        expect(
            p.view().has_zero_points && x.rows() == 1 && last(tw::dequantize(tw::unpack(p))) == 48,
            "zero points");
    }
}

void packing() {
    const tw::PackOptions options{.activations = tw::Format::fp8, .sparsity = tw::Sparsity::none};
    const tw::Buffer bytes(tw::packed_bytes(tw::Format::mxfp4, k, k, cpu, options), cpu);
    tw::PackedView w = tw::pack_into(weights(k, 1), bytes.bytes(), options, stream);
    tw::repack(weights(k, 2), w, stream);
    const tw::Quantized q = tw::unpack(w);
    tw::unpack_into(w, q.view(), stream);
    w.was_written = true;
    expect(w.data == bytes.bytes().data() && w.format == tw::Format::mxfp4 && w.rows == k &&
               w.cols == k && w.device == cpu && w.activations && last(tw::dequantize(q)) == 2,
           "pack_into, repack and unpack");
}

void linear() {
    const tw::Packed p = tw::pack(weights(k, 2));
    const tw::Matrix x = filled(m, k, 1), bias = filled(1, k, 8), y = filled(m, k, 4);
    const tw::Explanation plan = tw::explain(x, p);
    const tw::Candidate& first = plan.candidates[0];
    tw::LinearOptions options{.bias = bias,
                              .activation = tw::Activation::gelu,
                              .residual = y,
                              .input_scale = {},
                              .fast_accumulation = false,
                              .config = first.config,
                              .threads = 1,
                              .batch_invariant = true,
                              .norm = tw::RmsNorm{.weight = {}, .eps = 1e-5f}};
    const tw::Input input = x;
    const tw::Output output = y.view();
    const tw::Buffer scratch(tw::workspace_bytes(input, p, output, options), cpu);
    options.workspace = scratch.bytes();
    tw::linear_into(input, p, output, options, stream);
    expect(last(y) == 2 * k + 8 + 4, "linear_into");
    expect(plan.target == "cpu" && !plan.reason.empty() && !first.summary.empty() &&
               !first.instruction.empty() && first.shared_bytes == 0 && first.estimated_us >= 0 &&
               first.workspace_bytes == tw::workspace_bytes(x, p),
           "explain");

    const tw::Gate gate{.interleaved = true, .alpha = 1, .offset = 1, .limit = 31};
    const tw::Matrix gated = tw::linear(x, p, {.activation = tw::Activation::swiglu, .gate = gate});
    expect(gated.view().cols == k / 2 && last(gated) == 31 * 32, "linear");
}

void matmul() {
    const tw::Matrix a = filled(m, k, 1), c = filled(m, k, 1), half = filled(1, 1, 0.5, DType::f32);
    const tw::Quantized b = weights(k, 2);
    tw::MatmulOptions options{.alpha = 4,
                              .device_alpha = half,
                              .beta = 2,
                              .c = c,
                              .a_scales = tw::ScaleLayout::strided,
                              .b_scales = tw::ScaleLayout::strided,
                              .threads = 1};
    const tw::Buffer scratch(tw::matmul_workspace_bytes(a, b, options), cpu);
    options.workspace = scratch.bytes();
    tw::matmul_into(a, b, c.view(), options, stream);
    expect(last(c) == 4 * k + 2, "matmul_into");

    const tw::MatmulBatch batch{
        .count = 3, .a_stride = 0, .b_stride = 0, .c_stride = 0, .out_stride = 0};
    const tw::Input shared = a;
    expect(tw::matmul(shared, b, DType::f32, {.batch = batch}).view().rows == 3 * m, "matmul");
    expect(tw::explain_matmul(a, b, options).target == "cpu", "explain_matmul");
}

void experts() {
    const tw::Quantized one = weights(k, 1), two = weights(k, 2);
    const tw::ConstQuantizedView stack[] = {one, two};
    const tw::Packed p = tw::pack(stack);
    const tw::Matrix x = filled(m, k, 1), bias = filled(1, k, 0), share = filled(m, 1, 0.5);
    const int32_t offsets[] = {0, 1, 2}, ids[] = {0, 1};
    expect(last(tw::linear(x, p, {.offsets = {offsets, DType::s32, 1, 3}})) == 2 * k, "offsets");
    expect(p.view().experts == 2 && last(tw::linear(x, p.view().expert(0))) == k, "expert");

    const tw::MoeWeights w{p, p};
    const tw::MoeRouting routing{{ids, DType::s32, m, 1}, share};
    tw::MoeOptions options{.activation = tw::Activation::none,
                           .gate = {},
                           .gate_up_bias = bias,
                           .down_bias = bias,
                           .gate_up_input_scale = {},
                           .down_input_scale = {},
                           .fast_accumulation = false,
                           .batch_invariant = true,
                           .threads = 1,
                           .weights_on_input = false};
    const tw::Matrix y = tw::moe(x, w, routing, options);
    const tw::Buffer scratch(tw::moe_workspace_bytes(x, w, routing, options), cpu);
    options.workspace = scratch.bytes();
    tw::moe_into(x, w, routing, y.view(), options, stream);
    expect(last(y) == 2 * k * k, "moe");

    const int32_t filled[] = {0, 1};
    const tw::ConstMatrixView counts{filled, DType::s32, 1, 2};
    const tw::Buffer more(tw::masked_workspace_bytes(x, p, counts, y.view()), cpu);
    tw::masked_linear_into(x, p, counts, y.view(), {.workspace = more.bytes()}, stream);
    expect(last(y) == 2 * k, "masked");
}

void planning() {
    const tw::ExplainOptions options{.activations = tw::Format::fp8,
                                     .target = "sm_90a",
                                     .sm_count = 132,
                                     .config = {},
                                     .fast_accumulation = true};
    expect(tw::explain(16, 4096, 4096, tw::Format::nvfp4, options).target == "sm_90a", "explain");
    expect(tw::explain_matmul(16, 4096, 4096, tw::Format::fp8, options).target == "sm_90a",
           "explain_matmul");
    tw::forget_tuning();
    try {
        tw::load_tuning("");
        expect(false, "load_tuning");
    } catch (const tw::Error& error) {
        expect(error.kind() == tw::Error::Kind::value, error.what());
    }
}

}  // namespace

int main() try {
    canonical_data();
    integers();
    packing();
    linear();
    matmul();
    experts();
    planning();
} catch (const tw::Error& error) {
    expect(false, error.what());
}
