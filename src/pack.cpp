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

std::vector<slab::Row> survey_rows(const ConstQuantizedView& q, const Queue& queue) {
    const Scaling scaling = info(q.format).scaling;
    const bool scales_rows = scaling == Scaling::tensor || scaling == Scaling::row;
    const std::vector<RowFacts> facts = survey(q, queue);
    const auto scales = scales_rows ? read_floats(q.scales, queue.stream) : std::vector{1.0f};
    std::vector<slab::Row> rows(facts.size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i] = {facts[i], scales[scaling == Scaling::row ? i : 0]};
    }
    return rows;
}

/// The tables of every part, on the host.
class Tables {
public:
    Tables(Parts parts, const PackedView& w, const Queue& queue) : map_(w) {
        for (const ConstQuantizedView& q : parts) rows_.push_back(survey_rows(q, queue));
    }

    /// Empty if the order holds every row; otherwise it describes the first that it does not.
    std::string fill(WeightOrder order) {
        const slab::Order own = map_.slab_weights(nullptr, order).order;
        int headroom = 0;
        for (const auto& rows : rows_) headroom = std::max(headroom, slab::headroom_of(own, rows));
        words_.assign(rows_.size(), std::vector<float>(map_.table_bytes() / sizeof(float)));
        for (std::size_t part = 0; part < rows_.size(); ++part) {
            const auto& rows = rows_[part];
            std::transform(rows.begin(), rows.end(), map_.global_scales(words_[part].data()),
                           [](const slab::Row& row) { return row.global_scale; });
            if (!is_slabs(order)) continue;
            if (const auto i = slab::fill_tables(rows, headroom,
                                                 map_.slab_weights(words_[part].data(), order))) {
                return join("row ", *i, rows_.size() > 1 ? join(" of expert ", part) : "",
                            " (scale bytes ", rows[*i].lowest, " to ", rows[*i].highest,
                            ", global_scale ", rows[*i].global_scale, ")");
            }
        }
        return {};
    }

    const void* of(std::size_t part) const { return words_[part].data(); }

private:
    PackedMap map_;
    std::vector<std::vector<slab::Row>> rows_;
    std::vector<std::vector<float>> words_;
};

/// Packs in `out.order` or, if that cannot hold the parts and `may_fall_back`, in a slower one.
void fill(Parts parts, PackedView& out, bool may_fall_back, Stream stream) {
    const Queue queue{out.device, stream};
    const PackedMap map(out);
    Tables tables(parts, out, queue);
    for (std::string unfit; !(unfit = tables.fill(out.order)).empty();) {
        if (!may_fall_back) {
            fail("q's ", unfit,
                 " needs a slower exact kernel than out was packed for: pack it "
                 "without out, and capture graphs again");
        }
        out.order = WeightOrder(int(out.order) - 1);
    }
    out.scale_per_row = std::any_of(parts.begin(), parts.end(), [](const ConstQuantizedView& q) {
        return q.global_scale.data && q.global_scale.cols != 1;
    });

    const int64_t used = map.bytes(out.order), capacity = map.capacity();
    for (std::size_t part = 0; part < parts.size(); ++part) {
        char* data = static_cast<char*>(out.data) + part * capacity;
        queue.copy(data, tables.of(part), map.table_bytes());
        queue.clear(data + used, capacity - used);
        if (out.order == WeightOrder::panels) {
            queue.run(PackPanels{parts[part], map.panels(data)});
        } else if (out.order == WeightOrder::native) {
            native::pack(parts[part], map.native_weights(data), queue);
        } else {
            queue.run(slab::Pack{parts[part], map.slab_weights(data, out.order)});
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
    w.order = fastest_order(w);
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
    check_bytes("out", out, parts.size() * PackedMap(w).capacity());
    fill(parts, w, true, stream);
    return w;
}

void repack_parts(Parts parts, std::size_t experts, PackedView& out, Stream stream) {
    check_packed(out);
    if (experts != std::size_t(out.experts))
        fail("q has ", experts, " experts, but out has ", out.experts);
    check_fit(parts, out, "out");
    fill(parts, out, false, stream);
}

void check_expert_count(Parts experts) {
    if (experts.empty() || experts.size() > max_experts) {
        fail("q has ", experts.size(), " experts, but the limits are 1 and ", max_experts);
    }
}

}  // namespace

WeightOrder detail::fastest_order(const PackedView& w) {
    return w.device.is_gpu() ? fastest_order(w, gpu::facts(w.device).code) : WeightOrder::panels;
}

PackedView PackedView::expert(int index) const {
    if (index < 0 || index >= experts) fail("the expert is ", index, ", but w has ", experts);
    PackedView one = *this;
    one.data = static_cast<char*>(data) + index * PackedMap(*this).capacity();
    one.experts = 0;
    return one;
}

std::size_t packed_bytes(Format format, int64_t rows, int64_t cols, Device device,
                         const PackOptions& options) {
    return PackedMap(describe(format, rows, cols, device, options)).capacity();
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
        queue.run(slab::Unpack{map.slab_weights(w.data, w.order), out});
    }
}

}  // namespace tilewright
