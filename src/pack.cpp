// Packing and unpacking.
#include <algorithm>

#include "call.hpp"
#include "checks.hpp"
#include "native/linear.hpp"
#include "packed_map.hpp"
#include "slab/tables.hpp"

namespace tilewright {

using namespace detail;

namespace {

using Parts = std::span<const ConstQuantizedView>;

/// Those of all parts, one after another.
std::vector<slab::Row> survey_rows(Parts parts, const Queue& queue) {
    std::vector<slab::Row> rows;
    for (const ConstQuantizedView& q : parts) {
        const Scaling scaling = info(q.format).scaling;
        const bool scales_rows = scaling == Scaling::tensor || scaling == Scaling::row;
        std::vector<RowFacts> facts = survey(q, queue);
        const auto scales = scales_rows ? read_floats(q.scales, queue.stream) : std::vector{1.0f};
        for (std::size_t i = 0; i < facts.size(); ++i)
            rows.push_back({std::move(facts[i]), scales[scaling == Scaling::row ? i : 0]});
    }
    return rows;
}

/// Writes nothing until every part is known to be good.
void fill(Parts parts, PackedView& out, Stream stream) {
    const Queue queue{out.device, stream};
    const PackedMap map(out);
    const std::vector<slab::Row> all_rows = survey_rows(parts, queue);
    const slab::Header header = is_slabs(out.order)
                                    ? slab::choose_header(map.slab_weights(nullptr).order, all_rows)
                                    : slab::Header{};
    out.scale_per_row = std::any_of(parts.begin(), parts.end(), [](const ConstQuantizedView& q) {
        return q.global_scale.data && q.global_scale.cols != 1;
    });

    for (std::size_t part = 0; part < parts.size(); ++part) {
        const auto rows = std::span(all_rows).subspan(part * out.rows, out.rows);
        std::vector<std::byte> tables(map.table_bytes());
        std::transform(rows.begin(), rows.end(), map.global_scales(tables.data()),
                       [](const slab::Row& row) { return row.global_scale; });
        if (is_slabs(out.order)) slab::fill_tables(rows, header, map.slab_weights(tables.data()));

        char* data = static_cast<char*>(out.data) + part * map.bytes();
        queue.clear(data + map.bytes() - PackedMap::alignment, PackedMap::alignment);
        queue.copy(data, tables.data(), tables.size());
        if (out.order == WeightOrder::panels) {
            queue.run(PackPanels{parts[part], map.panels(data)});
        } else if (out.order == WeightOrder::native) {
            native::pack(parts[part], map.native_weights(data), queue);
        } else {
            queue.run(slab::Pack{parts[part], map.slab_weights(data)});
        }
    }
    queue.finish();
}

/// That the parts are what `out` is for.
void check_fit(Parts parts, const PackedView& out, const char* out_name) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
        const ConstQuantizedView& q = parts[i];
        const std::string name = out.experts ? join("q[", i, "]") : "q";
        check_quantized(q);
        if (q.format != out.format || q.rows() != out.rows || q.cols() != out.cols) {
            fail(name, " is ", info(q.format).name, " ", shape_text(q.rows(), q.cols()), ", but ",
                 out_name, " is ", info(out.format).name, " ", shape_text(out.rows, out.cols));
        }
        check_device(name.c_str(), q.codes.device, out_name, out.device);
    }
}

PackedView describe(Format format, int64_t rows, int64_t cols, Device device,
                    const PackOptions& options) {
    check_weight_shape("w", format, rows, cols);
    PackedView w{nullptr, format, rows,
                 cols,    device, resolve_activations(format, cols, options.activations)};
    w.order = order_of(w);
    return w;
}

PackedView pack_parts(Parts parts, int experts, std::span<std::byte> out,
                      const PackOptions& options, Stream stream) {
    const ConstQuantizedView& q = parts[0];
    check_quantized(q);
    PackedView w = describe(q.format, q.rows(), q.cols(), q.codes.device, options);
    w.data = out.data();
    w.experts = experts;
    check_fit(parts, w, "q[0]");
    check_bytes("out", out, parts.size() * PackedMap(w).bytes());
    check_packed(w);
    fill(parts, w, stream);
    return w;
}

void repack_parts(Parts parts, std::size_t experts, PackedView& out, Stream stream) {
    check_packed(out);
    if (experts != std::size_t(out.experts))
        fail("q has ", experts, " experts, but out has ", out.experts);
    check_fit(parts, out, "out");
    fill(parts, out, stream);
}

void check_expert_count(Parts experts) {
    if (experts.empty() || experts.size() > max_experts) {
        fail("q has ", experts.size(), " experts, but the limits are 1 and ", max_experts);
    }
}

}  // namespace

WeightOrder detail::order_of(const PackedView& w) {
    return w.device.is_gpu() ? order_of(w, gpu::facts(w.device).code) : WeightOrder::panels;
}

void detail::check_packed(const PackedView& w) {
    check_weight_shape("w", w.format, w.rows, w.cols);
    check_bytes("w's packed data", {static_cast<const std::byte*>(w.data), 1}, 1);
    if (w.order != order_of(w)) {
        fail("w is on device ", device_name(w.device),
             ", but was packed for another kind of device: pack it again there");
    }
    if (w.order == WeightOrder::native) native::check_address(w);
}

PackedView PackedView::expert(int index) const {
    if (index < 0 || index >= experts) fail("the expert is ", index, ", but w has ", experts);
    PackedView one = *this;
    one.data = static_cast<char*>(data) + index * PackedMap(*this).bytes();
    one.experts = 0;
    return one;
}

std::size_t packed_bytes(Format format, int64_t rows, int64_t cols, Device device,
                         const PackOptions& options) {
    return PackedMap(describe(format, rows, cols, device, options)).bytes();
}

PackedView pack_into(const ConstQuantizedView& q, std::span<std::byte> out,
                     const PackOptions& options, Stream stream) {
    return pack_parts({&q, 1}, 0, out, options, stream);
}

PackedView pack_into(Parts experts, std::span<std::byte> out, const PackOptions& options,
                     Stream stream) {
    check_expert_count(experts);
    return pack_parts(experts, int(experts.size()), out, options, stream);
}

void repack(const ConstQuantizedView& q, PackedView& out, Stream stream) {
    repack_parts({&q, 1}, 0, out, stream);
}

void repack(Parts experts, PackedView& out, Stream stream) {
    check_expert_count(experts);
    repack_parts(experts, experts.size(), out, stream);
}

void unpack_into(const PackedView& w, const QuantizedView& out, Stream stream) {
    check_packed(w);
    if (w.experts > 0) fail("w has ", w.experts, " experts, but must be 1 layer: pass w.expert(e)");
    const int64_t global_scales = w.scale_per_row ? w.rows : 1;
    check_quantized_out(out, w.format, w.rows, w.cols, global_scales, w.device);
    const Queue queue{w.device, stream};
    const PackedMap map(w);
    const ConstMatrixView globals{map.global_scales(w.data), DType::f32, 1, global_scales};
    w.rows == 0 ? queue.run(Fill{out.global_scale, 1})
                : queue.run(Convert{globals, out.global_scale});
    if (w.order == WeightOrder::panels) {
        queue.run(UnpackPanels{map.panels(w.data), out});
    } else if (w.order == WeightOrder::native) {
        native::unpack(map.native_weights(w.data), out, queue);
    } else {
        queue.run(slab::Unpack{map.slab_weights(w.data), out});
    }
}

}  // namespace tilewright
