// The main job: validate, bring x into the kernel's form, multiply, finish y.
#include "cpu/linear.hpp"

#include "call.hpp"
#include "checks.hpp"
#include "gpu/quantize.hpp"
#include "native/linear.hpp"
#include "packed_map.hpp"
#include "quantize.hpp"
#include "tuning.hpp"

namespace tilewright {

using namespace detail;

namespace {

/// The steps of one call. They run twice: first with no queue, only to add up their workspace.
class Steps {
public:
    Steps(const Call& call, const PackedView& w, const LinearOptions& options, const Queue* queue)
        : call_(call),
          w_(w),
          options_(options),
          queue_(queue),
          scratch_(queue ? Scratch(options.workspace) : Scratch()) {}

    /// Returns the workspace used before `plan`'s, which comes last.
    std::size_t run(const Input& x, const Output& y, const Plan* plan) {
        const int64_t m = x.rows();
        const MatrixView plain_y = y.quantized ? take(natural_type(x), m, y.cols()) : y.plain;
        const Epilogue epilogue{plain_y, options_.residual, options_.activation, options_.gate};
        if (options_.activation == Activation::swiglu && !options_.gate.interleaved) {
            const MatrixView sums = take(DType::f32, m, w_.rows);
            multiply(x, Epilogue{sums}, plan);
            enqueue(SplitGate{sums, epilogue});
        } else {
            multiply(x, epilogue, plan);
        }
        if (y.quantized && queue_)
            enqueue_quantize({plain_y, *y.quantized, Rounding::floor, nullptr}, false, *queue_);
        return scratch_.used();
    }

private:
    /// Rows are padded to the 16 bytes that TMA needs, if `padded`.
    MatrixView take(DType type, int64_t rows, int64_t cols, bool padded = false) {
        const int64_t stride = padded ? round_up(cols, 128 / info(type).bits) : cols;
        MatrixView matrix = scratch_.matrix(type, rows, stride, w_.device);
        matrix.cols = cols;
        return matrix;
    }

    void enqueue(const Job& job) const {
        if (queue_) queue_->run(job);
    }

    Experts experts() const {
        return {static_cast<const int32_t*>(options_.offsets.data), options_.offsets.col_stride,
                w_.experts, w_.experts > 0 ? PackedMap(w_).bytes() : 0};
    }

    void multiply(const Input& x, const Epilogue& epilogue, const Plan* plan) {
        const PackedMap map(w_);
        const Experts experts = this->experts();
        ConstMatrixView bias = options_.bias;
        if (bias.rows == 1) bias.row_stride = 0;
        if (x.rows() == 0) return;
        if (call_.route == Route::native) {
            multiply_stored(x,
                            {map.native_weights(w_.data), map.global_scales(w_.data), experts, bias,
                             epilogue, x_form(x, w_).terms.pitch},
                            plan);
        } else if (call_.route == Route::sm80 || call_.route == Route::sm90) {
            const slab::Weights slabs = map.slab_weights(w_.data);
            const auto* on_hopper = std::get_if<sm90::Plan>(plan);
            const slab::Operand operand =
                w_.order == WeightOrder::slabs_fp8
                    ? as_fp8(x, slabs.order, on_hopper && on_hopper->tile.leaves_room())
                    : as_16_bits(x);
            if (!queue_) return;
            const slab::Launch launch{operand, slabs, experts, bias, epilogue, scratch_.rest()};
            on_hopper ? gpu::launch_sm90(*on_hopper, launch, *queue_)
                      : gpu::launch_sm80(std::get<sm80::Plan>(*plan), launch, *queue_);
        } else if (call_.route == Route::plain) {
            enqueue(PlainLinear{as_values(x), map.panels(w_.data), experts, bias, epilogue});
        } else {
            const ConstMatrixView values = as_values(x);
            LinearOptions own = options_;
            own.bias = bias;
            const int64_t bytes = cpu::workspace_bytes(values.rows, values.cols);
            own.workspace = {static_cast<std::byte*>(take(DType::u8, 1, bytes).data),
                             std::size_t(bytes)};
            if (queue_) cpu::linear(values, map.panels(w_.data), experts, epilogue, own);
        }
    }

    void multiply_stored(const Input& x, const native::Layer& layer, const Plan* plan) {
        const Queue queue = queue_ ? *queue_ : Queue{w_.device, nullptr};
        const auto* own = std::get_if<native::Plan>(plan);
        if (!x.quantized && has_byte_scales(w_.format) && gpu::is_dense(x.plain)) {
            native::quantizing_linear(own, x.plain, *w_.activations,
                                      static_cast<const float*>(options_.input_scale.data), layer,
                                      scratch_, queue);
        } else {
            native::linear(own, as_stored(x), layer, scratch_, queue);
        }
    }

    ConstQuantizedView quantized(const Input& x) {
        if (x.quantized) return *x.quantized;
        const Format format = *w_.activations;
        const auto [scale_rows, scale_cols] = scale_shape(format, x.rows(), x.cols());
        const QuantizedView q{
            format, take(code_type(format), x.rows(), code_cols(format, x.cols())),
            take(info(format).scale, scale_rows, scale_cols), take(DType::f32, 1, 1)};
        const bool is_static = options_.input_scale.data;
        if (is_static) enqueue(Convert{options_.input_scale, q.global_scale});
        if (queue_)
            enqueue_quantize({x.plain, q, Rounding::floor, nullptr}, is_static, *queue_, experts());
        return q;
    }

    /// The numbers to multiply by, for kernels that work in fp32.
    ConstMatrixView as_values(const Input& x) {
        if (!x.quantized && !w_.activations) return x.plain;
        const MatrixView values = take(DType::f32, x.rows(), x.cols());
        !x.quantized&& scales_by_tile(x, w_) ? enqueue(RoundByTile{x.plain, values})
                                             : enqueue(Dequantize{quantized(x), values});
        return values;
    }

    ConstMatrixView aligned(const ConstMatrixView& x, int whole_runs = 1) {
        if (slab::suits_tma(x) && x.cols % whole_runs == 0) return x;
        const MatrixView copy = take(x.type, x.rows, x.cols, true);
        enqueue(Convert{x, copy});  // CopyCodes does not coalesce, which a GPU pays for
        return copy;
    }

    slab::Operand as_16_bits(const Input& x) {
        const XForm form = x_form(x, w_);
        const bool is_plain = !x.quantized && !w_.activations;
        if (form.terms.pitch > 0)
            return split(is_plain ? slab::Operand{x.plain} : widened(x), form);
        return is_plain ? slab::Operand{aligned(x.plain)} : widened(x);
    }

    slab::Operand split(const slab::Operand& x, const XForm& form) {
        const int64_t m = x.values.rows;
        SplitActivations job{x.values, form.terms,
                             take(form.type, m, int64_t(form.terms.count) * form.terms.pitch)};
        if (form.type == DType::f16) {
            const MatrixView largest = take(DType::f32, m, 1);
            enqueue(Fill{largest, 0});
            enqueue(FindLargest{x.values, Format::fp8_row, largest});
            job.largest = static_cast<const uint32_t*>(largest.data);
            job.given_scales = x.scales.data;
            job.scales = static_cast<float*>(take(DType::f32, m, 1).data);
        }
        enqueue(job);
        return {.values = job.out, .scales = {job.scales, uint32_t(m - 1)}, .terms = form.terms};
    }

    slab::Operand widened(const Input& x) {
        const bool by_tile = scales_by_tile(x, w_);
        const int64_t spans = by_tile ? ceil_div(x.cols(), sm80::TileCodes::span) : 1;
        const MatrixView wide = take(DType::bf16, x.rows(), x.cols(), true),
                         scales = take(DType::f32, spans, x.rows());
        auto* const data = static_cast<float*>(scales.data);
        by_tile && !x.quantized ? enqueue(sm80::TileCodes{x.plain, wide, scales})
                                : enqueue(WidenActivations{quantized(x), wide, data});
        return {wide, {data, uint32_t(x.rows() - 1), by_tile ? x.rows() : 0}};
    }

    /// In the format that `native::find_pairing` expects.
    ConstQuantizedView as_stored(const Input& x) {
        if (!x.quantized && w_.activations == Format::fp8_row) {
            // The slabs' quantizer takes one launch, and leaves K in order for FP8 weights.
            const slab::Operand fp8 = as_fp8(x, {w_.format, 8});
            return {Format::fp8_row,
                    sub_matrix(fp8.values, 0, 0, x.rows(), x.cols()),
                    {fp8.scales.data, DType::f32, x.rows(), 1}};
        }
        if (w_.activations) return quantized(x);
        const bool is_as_given = !x.quantized && x_form(x, w_).terms.pitch == 0;
        const slab::Operand own = is_as_given ? slab::Operand{x.plain} : as_16_bits(x);
        const int64_t scale_count = own.scales.data ? x.rows() : 0;
        return {w_.format, own.values, {}, {own.scales.data, DType::f32, 1, scale_count}};
    }

    slab::Operand as_fp8(const Input& x, slab::Order order, bool product_leaves_room = false) {
        const bool by_chunk = w_.format == Format::fp8_block;
        if (const auto& q = x.quantized; q && !order.folds() && slab::reads_scales(*q, by_chunk)) {
            return {aligned(q->codes),
                    {static_cast<const float*>(q->scales.data), uint32_t(q->scales.rows - 1),
                     by_chunk ? q->scales.col_stride : 0,
                     static_cast<const float*>(q->global_scale.data)}};
        }
        const int64_t m = x.rows(), chunks = ceil_div(x.cols(), order.chunk_depth());
        const int64_t pitch = by_chunk ? round_up(m, slab::x_scale_alignment) : 0;
        const ConstMatrixView source =
            aligned(x.quantized ? x.quantized->codes : x.plain, slab::Feed::piece);
        const MatrixView codes = take(DType::e4m3, m, chunks * order.chunk_depth());
        const MatrixView scales = take(DType::f32, 1, by_chunk ? chunks * pitch : m);
        const slab::Feed feed{source,
                              x.quantized.value_or(ConstQuantizedView{}),
                              codes,
                              static_cast<float*>(scales.data),
                              pitch,
                              order.folds(),
                              w_.activations == Format::fp8_block,
                              w_.experts > 0 && call_.route == Route::sm90};
        if (queue_) gpu::feed(feed, product_leaves_room, *queue_);
        return {codes, {feed.scales, uint32_t(m - 1), pitch}, feed.settles};
    }

    const Call& call_;
    const PackedView& w_;
    const LinearOptions& options_;
    const Queue* queue_;
    Scratch scratch_;
};

}  // namespace

std::size_t detail::staging_bytes(const Call& call, const Input& x, const PackedView& w,
                                  const LinearOptions& options) {
    return Steps(call, w, options, nullptr).run(x, MatrixView{}, nullptr);
}

std::size_t workspace_bytes(const Input& x, const PackedView& w, const Output& y,
                            const LinearOptions& given) {
    const LinearOptions options = with_tuning(x, w, given);
    const Call call = route(x, w, options);
    const std::size_t staging = Steps(call, w, options, nullptr).run(x, y, nullptr);
    return staging + workspace_of(choose_plan(call, options.config));
}

std::size_t workspace_bytes(const Input& x, const PackedView& w, const LinearOptions& options) {
    return workspace_bytes(x, w, MatrixView{}, options);
}

void linear_into(const Input& x, const PackedView& w, const Output& y, const LinearOptions& given,
                 Stream stream) {
    const LinearOptions options = with_tuning(x, w, given);
    const Call call = route(x, w, options);
    check_operands(x, w, y, options);
    const Plan plan = choose_plan(call, options.config);
    const std::size_t staging = Steps(call, w, options, nullptr).run(x, y, nullptr);
    check_bytes("workspace", options.workspace, staging + workspace_of(plan));
    const Queue queue{w.device, stream, !w.was_written};
    Steps(call, w, options, &queue).run(x, y, &plan);
}

void detail::launch_custom(const ConstMatrixView& x, const PackedView& w, int pairing,
                           const void* const* kernels, const void* epilogue, Stream stream) {
    using namespace sm90;
    Call call = route(x, w, {});
    check_matrix("x", x, {pairings[pairing].operand});
    if (x.rows == 0) return;
    if (call.route != Route::sm90 || call.problem.pairing != pairing || w.activations ||
        w.experts > 0 || !suits_tma(x)) {
        fail("linear_with was compiled for ", info(pairings[pairing].format).name, ", and w is ",
             info(w.format).name, " on ", device_name(w.device),
             ": it needs one dense layer on Hopper's fast kernel, packed without activations, "
             "and x with dense, 16-byte aligned rows");
    }
    call.problem.custom = true;
    const sm90::Plan plan = sm90::choose_plan(call.problem, "");
    gpu::launch_sm90(plan,
                     {{x},
                      PackedMap(w).slab_weights(w.data),
                      {},
                      {},
                      {},
                      nullptr,
                      kernels[plan.config.shape],
                      epilogue},
                     {w.device, stream, !w.was_written});
}

}  // namespace tilewright
