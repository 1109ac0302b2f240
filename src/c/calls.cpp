// The C interface's functions. Each makes one C++ call, and turns its exception into a status.
#include <cstdio>
#include <variant>

#include "base/features.hpp"
#include "c/arguments.hpp"

using namespace tilewright;
using namespace tilewright::detail;
using namespace tilewright::detail::c;

struct tw_packed {
    PackedView view;
    std::optional<Packed> owner = {};
};

namespace {

thread_local char last_error[2048];

tw_status failure(tw_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

tw_status guarded(auto call) noexcept try {
    call();
    return TW_OK;
} catch (const Error& error) {
    static_assert(TW_VALUE_ERROR + int(Error::Kind::runtime) == TW_RUNTIME_ERROR);
    return failure(tw_status(TW_VALUE_ERROR + int(error.kind())), error.what());
} catch (const std::bad_alloc&) {
    return failure(TW_RUNTIME_ERROR, "out of host memory");
} catch (const std::exception& error) {
    return failure(TW_RUNTIME_ERROR, error.what());
}

/// Stores what the call returns, or zero if it fails.
tw_status giving(auto* out, auto call) {
    if (out) *out = {};
    return guarded([&] {
        required("out", out);
        *out = call();
    });
}

tw_status giving_text(char* out, std::size_t capacity, auto call) {
    return guarded([&] {
        const std::string text = call();
        const std::size_t needed = text.size() + 1;
        if (capacity < needed) fail("capacity is ", capacity, ", but must be at least ", needed);
        std::memcpy(required("out", out), text.c_str(), needed);
    });
}

/// A result, with all that its fields point to.
struct Owned : tw_tensor {
    std::variant<Matrix, Quantized> owner;
    std::string place;
    tw_tensor parts[2] = {};

    tw_tensor& describe(tw_tensor& t, const MatrixView& m) {
        const auto& [data, type, rows, cols, device, pitch, step] = m;
        if (place.empty()) place = device_name(device);
        return t = {data, info(type).name, rows, cols, place.c_str(), pitch, step, {}, {}, {}, {}};
    }
    explicit Owned(Matrix m) : owner(std::move(m)) { describe(*this, std::get<0>(owner).view()); }
    explicit Owned(Quantized result) : owner(std::move(result)) {
        const QuantizedView q = std::get<1>(owner).view();
        describe(*this, q.codes).format = info(q.format).name;
        scales = &describe(parts[0], q.scales);
        global_scale = &describe(parts[1], q.global_scale);
    }
};

/// Copies the launch's workspace and threads into the options. Returns it, or the defaults.
tw_launch applied(const tw_launch* given, auto& options) {
    const tw_launch launch = given ? *given : tw_launch{};
    options.threads = launch.threads;
    options.workspace = {static_cast<std::byte*>(launch.workspace), launch.workspace_bytes};
    return launch;
}

}  // namespace

const char* tw_last_error() { return last_error; }

tw_status tw_parse_targets(const char* targets, char* out, size_t capacity) {
    return giving_text(out, capacity, [&] {
        return listed(parse_targets(required("targets", targets)), " ", tilewright::to_string);
    });
}

tw_status tw_gencode_flags(const char* targets, int toolkit, char* out, size_t capacity) {
    return giving_text(out, capacity, [&] {
        return listed(gencode_flags(required("targets", targets), toolkit), " ");
    });
}

tw_status tw_target_has(const char* target, const char* feature, bool* out) {
    return giving(
        out, [&] { return target_has(required("target", target), required("feature", feature)); });
}

const char* tw_default_device() {
    bool is_gpu = false;
    giving(&is_gpu, [] { return default_device().is_gpu(); });
    return is_gpu ? "cuda:0" : "cpu";
}

tw_status tw_empty(const char* dtype, int64_t rows, int64_t cols, const char* device,
                   tw_tensor** out) {
    return giving(
        out, [&] { return new Owned(Matrix(c::dtype(dtype), rows, cols, c::device(device))); });
}

tw_status tw_convert(const tw_tensor* from, const char* dtype, const char* device, void* stream,
                     tw_tensor** out) {
    return giving(out, [&] {
        const MatrixView source = matrix("from", from);
        return new Owned(convert(source, c::dtype(dtype), c::device(device), Stream(stream)));
    });
}

tw_status tw_quantize(const tw_tensor* w, const char* format, const tw_quantize_options* options,
                      void* stream, tw_tensor** out) {
    return giving(out, [&] {
        QuantizeOptions own;
        if (options && options->rounding) own.rounding = parse_rounding(options->rounding);
        if (options && options->global_scale != 0) own.global_scale = options->global_scale;
        const Format wanted = parse_format(required("format", format));
        return new Owned(quantize(matrix("w", w), wanted, own, Stream(stream)));
    });
}

tw_status tw_dequantize(const tw_tensor* q, void* stream, tw_tensor** out) {
    return giving(out, [&] { return new Owned(dequantize(quantized("q", q), Stream(stream))); });
}

void tw_free(tw_tensor* tensor) { delete static_cast<Owned*>(tensor); }

tw_status tw_pack(const tw_tensor* q, int experts, const tw_pack_options* options, void* stream,
                  tw_packed** out) {
    const auto packed = [&](const auto& source) {
        if (options && (options->memory || options->memory_bytes > 0)) {
            const std::span memory(static_cast<std::byte*>(options->memory), options->memory_bytes);
            return new tw_packed{pack_into(source, memory, pack_options(options), Stream(stream))};
        }
        Packed owner = pack(source, pack_options(options), Stream(stream));
        return new tw_packed{owner.view(), std::move(owner)};
    };
    return giving(out, [&] {
        if (experts < 0 || experts > max_experts)
            fail("experts is ", experts, ", but the limits are 0 and ", max_experts);
        std::vector<ConstQuantizedView> all{quantized("q", q)};
        for (int i = 1; i < experts; ++i) all.push_back(quantized("q", q + i));
        return experts > 0 ? packed(all) : packed(all[0]);
    });
}

tw_status tw_packed_bytes(const tw_tensor* q, const tw_pack_options* options, size_t* out) {
    return giving(out, [&] {
        const QuantizedView w = quantized("q", q);
        return packed_bytes(w.format, w.rows(), w.cols(), w.codes.device, pack_options(options));
    });
}

void tw_free_packed(tw_packed* packed) { delete packed; }

tw_status tw_linear(const tw_tensor* x, const tw_packed* w, const tw_tensor* y,
                    const tw_linear_options* options, const tw_launch* launch) {
    return guarded([&] {
        const tw_linear_options o = options ? *options : tw_linear_options{};
        auto own = layer_options<LinearOptions>(o.layer);
        own.bias = maybe("bias", o.bias);
        own.residual = maybe("residual", o.residual);
        own.offsets = maybe("offsets", o.offsets);
        own.input_scale = maybe("input_scale", o.input_scale);
        own.norm = {maybe("norm_weight", o.norm_weight),
                    o.norm_eps != 0 ? o.norm_eps : own.norm.eps};
        const Input in = either("x", x);
        const Output out = either<Output>("y", y);
        const PackedView& by = required("w", w)->view;
        const tw_launch at = applied(launch, own);
        if (!at.query) return linear_into(in, by, out, own, Stream(at.stream));
        *at.query = workspace_bytes(in, by, out, own);
    });
}

tw_status tw_moe(const tw_tensor* x, const tw_packed* gate_up, const tw_packed* down,
                 const tw_tensor* ids, const tw_tensor* weights, const tw_tensor* y,
                 const tw_moe_options* options, const tw_launch* launch) {
    return guarded([&] {
        const tw_moe_options o = options ? *options : tw_moe_options{};
        auto own = layer_options<MoeOptions>(o.layer);
        own.gate_up_bias = maybe("gate_up_bias", o.gate_up_bias);
        own.down_bias = maybe("down_bias", o.down_bias);
        own.gate_up_input_scale = maybe("gate_up_input_scale", o.gate_up_input_scale);
        own.down_input_scale = maybe("down_input_scale", o.down_input_scale);
        const MoeWeights w{required("gate_up", gate_up)->view, required("down", down)->view};
        const MoeRouting routing{matrix("ids", ids), matrix("weights", weights)};
        const tw_launch at = applied(launch, own);
        if (!at.query)
            return moe_into(matrix("x", x), w, routing, matrix("y", y), own, Stream(at.stream));
        *at.query = moe_workspace_bytes(matrix("x", x), w, routing, own);
    });
}

tw_status tw_matmul(double alpha, const tw_tensor* a, const tw_tensor* b, double beta,
                    const tw_tensor* c, const tw_tensor* out, const tw_matmul_options* options,
                    const tw_launch* launch) {
    return guarded([&] {
        const tw_matmul_options o = options ? *options : tw_matmul_options{};
        MatmulOptions own{.alpha = alpha,
                          .device_alpha = maybe("device_alpha", o.device_alpha),
                          .beta = beta,
                          .c = maybe("c", c),
                          .a_scales = scale_layout("a_scale_layout", o.a_scale_layout),
                          .b_scales = scale_layout("b_scale_layout", o.b_scale_layout),
                          .tf32 = o.tf32};
        if (o.batch) own.batch = {o.batch[0], o.batch[1], o.batch[2], o.batch[3], o.batch[4]};
        const Input left = either("a", a), right = either("b", b);
        const tw_launch at = applied(launch, own);
        if (!at.query) return matmul_into(left, right, matrix("out", out), own, Stream(at.stream));
        *at.query = matmul_workspace_bytes(left, right, own);
    });
}
