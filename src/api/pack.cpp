// Packing and unpacking.
#include <algorithm>

#include "api/checks.hpp"
#include "api/internal.hpp"
#include "gemm/packed_map.hpp"
#include "tilewright/gemm/owning.hpp"

namespace tilewright {

using namespace detail;

namespace {

using Parts = std::span<const ConstQuantizedView>;

/// Those of all parts, one after another.
std::vector<RowFacts> survey_rows(Parts parts, const Queue& queue) {
    std::vector<RowFacts> rows;
    for (const ConstQuantizedView& q : parts) {
        const Scaling scaling = info(q.format).scaling;
        const bool scales_rows = scaling == Scaling::tensor || scaling == Scaling::row;
        const std::vector<RowFacts> facts = survey(q, queue);
        const auto scales = scales_rows ? read_floats(q.scales, queue.stream) : std::vector{1.0f};
        for (std::size_t i = 0; i < facts.size(); ++i)
            rows.emplace_back(facts[i]).scale = scales[scaling == Scaling::row ? i : 0];
    }
    return rows;
}

void check_two_of_four(Parts parts, const Queue& queue) {
    const Buffer found(sizeof(Maximum), queue.device);
    auto* first = reinterpret_cast<Maximum*>(found.bytes().data());
    queue.clear(first, sizeof(Maximum));
    for (const ConstQuantizedView& q : parts) {
        queue.run(FindDense{q, first});
        const auto index = int64_t(~queue.read(*first));
        if (index < 0) continue;
        const int64_t col = index % q.cols();
        fail(parts.size() > 1 ? join("q[", &q - parts.data(), "]") : "q", " is not 2:4: in row ",
             index / q.cols(), ", more than two of columns ", col, " to ",
             lesser(col + 3, q.cols() - 1), " are not zero. Prune it, or pack it without sparsity");
    }
}

/// The tables that have a number for each row.
void fill_tables(std::span<const RowFacts> rows, const dequant::Header& header,
                 const dequant::Weights& w) {
    const bool is_spread = header.terms > 0;
    // Folded weights meet FP8 x, whose codes are up to 2^9 times its values.
    const int x_binades = w.order.folds() ? 9 : 0;
    dequant::Decoders::visit(w.order, [&](auto packer) {
        for (int64_t i = 0; i < w.rows; ++i) {
            const double unit = packer.unit(w.order, rows[i], is_spread);
            // Terms are added at the size of the results.
            const int exponent =
                is_spread && unit != 0 ? std::min(std::ilogb(unit) - x_binades, 127) : 0;
            w.row_factors[i] = float(std::ldexp(unit, is_spread ? -exponent : header.headroom));
            w.row_exponents[i] = int16_t(exponent);
            w.row_scales[i] = rows[i].scale;
            w.row_highest[i] = uint8_t(std::max(rows[i].highest, 0));
        }
    });
}

/// Whether fp8_block's scales are all among those of MX.
bool has_mx_scales(Parts parts, Stream stream) {
    return std::ranges::all_of(parts, [&](const ConstQuantizedView& q) {
        return std::ranges::all_of(read_floats(q.scales, stream), [](float scale) {
            return scale > 0 && (bit_cast<uint32_t>(scale) & f32_mantissa) == 0;
        });
    });
}

void pack_rows(const ConstQuantizedView& q, const RowMajorWeights& to, bool promotes,
               const Queue& queue) {
    queue.clear(to.data, to.bytes());
    queue.run(CopyCodes{q.codes, to.codes(queue.device)});
    if (has_byte_scales(to.format)) queue.run(TileScales{q.scales, to.block_scales().data});
    if (has_float_scales(to.format)) {
        ConstMatrixView by_row = q.scales;
        if (by_row.rows == 1) by_row.row_stride = 0;
        queue.run(Convert{by_row, to.float_scales()});
    }
    if (!to.is_tiled()) return;
    std::vector<uint8_t> blocks;
    for (const float scale : read_floats(q.scales, queue.stream))
        blocks.insert(blocks.end(), scale_block_bytes,
                      bit_cast<uint32_t>(promotes ? 1 : scale) >> 23);
    queue.copy(to.block_scales().data, blocks.data(), blocks.size());
}

void unpack_rows(const RowMajorWeights& from, const QuantizedView& out, const Queue& queue) {
    queue.run(CopyCodes{from.codes(queue.device), out.codes});
    if (has_byte_scales(from.format)) {
        const uint8_t* tiled = from.block_scales().data;
        queue.run(UntileScales{scale_128x4_view(tiled, from.rows, from.scale_cols()), out.scales});
    }
    if (has_float_scales(from.format)) queue.run(Convert{from.float_scales(), out.scales});
}

/// Writes nothing until every part is known to be good.
void fill(Parts parts, PackedView& out, Stream stream) {
    const Queue queue{out.device, stream};
    const PackedMap map(out);
    const std::vector<RowFacts> all_rows = survey_rows(parts, queue);
    if (is_sparse(out)) check_two_of_four(parts, queue);
    const dequant::Order order = map.slab_weights(nullptr).order;
    const auto header = dequant::Decoders::visit(order, [&](auto packer) {
        if (is_slabs(out.order)) return packer.header(order, all_rows);
        const bool has_tiles = out.order == WeightOrder::rows && map.row_major(nullptr).is_tiled();
        return dequant::Header{0, 1, has_tiles && !has_mx_scales(parts, stream)};
    });
    out.scale_per_row = std::any_of(parts.begin(), parts.end(), [](const ConstQuantizedView& q) {
        return q.global_scale.data && q.global_scale.cols != 1;
    });
    out.has_zero_points = has_zero_points(parts);

    for (std::size_t part = 0; part < parts.size(); ++part) {
        const auto rows = std::span(all_rows).subspan(part * out.rows, out.rows);
        std::vector<std::byte> tables(map.table_bytes());
        std::transform(rows.begin(), rows.end(), map.global_scales(tables.data()),
                       [](const RowFacts& row) { return row.global_scale; });
        *map.slab_weights(tables.data()).header = header;
        if (is_slabs(out.order)) fill_tables(rows, header, map.slab_weights(tables.data()));

        char* data = static_cast<char*>(out.data) + part * map.bytes();
        queue.clear(data + map.bytes() - PackedMap::alignment, PackedMap::alignment);
        queue.copy(data, tables.data(), tables.size());
        if (out.order == WeightOrder::panels) {
            queue.run(PackPanels{parts[part], map.panels(data)});
        } else if (out.order == WeightOrder::rows) {
            pack_rows(parts[part], map.row_major(data), header.terms > 0, queue);
        } else {
            queue.run(dequant::Pack{parts[part], map.slab_weights(data)});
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

PackedView pack_parts(Parts parts, int experts, std::span<std::byte> out,
                      const PackOptions& options, Stream stream) {
    const ConstQuantizedView& q = parts[0];
    check_quantized(q);
    PackedView w = describe_packed(q.format, q.rows(), q.cols(), q.codes.device,
                                   facts_of(q.codes.device).code, options);
    w.data = out.data();
    w.experts = experts;
    check_fit(parts, w, "q[0]");
    check_bytes("out", out, parts.size() * PackedMap(w).bytes());
    check_packed(w);
    fill(parts, w, stream);
    return w;
}

void repack_parts(Parts parts, int experts, PackedView& out, Stream stream) {
    check_packed(out);
    if (experts != out.experts) fail("q has ", experts, " experts, but out has ", out.experts);
    check_fit(parts, out, "out");
    fill(parts, out, stream);
}

int count_of(Parts experts) {
    if (experts.empty() || experts.size() > max_experts)
        fail("q has ", experts.size(), " experts, but the limits are 1 and ", max_experts);
    return int(experts.size());
}

}  // namespace

PackedView detail::describe_packed(Format format, int64_t rows, int64_t cols, Device device,
                                   Target code, const PackOptions& options) {
    check_weight_shape("w", format, rows, cols);
    PackedView w{nullptr, format, rows,
                 cols,    device, resolve_activations(format, cols, options.activations)};
    w.sparsity = options.sparsity;
    if (is_sparse(w) && !dequant::can_be_sparse(format))
        fail("w is ", info(format).name, ", but 2:4 sparsity is for bf16, fp16, fp8 and fp8_row");
    w.order = order_of(w, code);
    return w;
}

void detail::check_packed(const PackedView& w) {
    check_weight_shape("w", w.format, w.rows, w.cols);
    check_bytes("w's packed data", {static_cast<const std::byte*>(w.data), 1}, 1);
    if (w.order != order_of(w, facts_of(w.device).code)) {
        fail("w is on device ", device_name(w.device),
             ", but was packed for another kind of device: pack it again there");
    }
    const bool pads = w.order == WeightOrder::rows && w.activations &&
                      FormatPair{*w.activations, w.format}.pads_w();
    if (pads && reinterpret_cast<uintptr_t>(w.data) % padded_alignment != 0) {
        fail("w's packed data is at address ", static_cast<const void*>(w.data),
             ", but must be at a multiple of ", padded_alignment);
    }
}

void detail::dequantize_window(const PackedView& w, int64_t row, int64_t col, const MatrixView& out,
                               Stream stream) {
    check_packed(w);
    check_out(out, float_types, lesser(out.rows, w.rows - row), lesser(out.cols, w.cols - col),
              w.device, "w");
    if ((row | col | out.row_stride) % Window::alignment != 0) {
        fail("the window starts at ", shape_text(row, col), " and has a row stride of ",
             out.row_stride, ", but all must be multiples of ", Window::alignment);
    }
    const PackedMap map(w);
    const Window to{out, row, col, map.global_scales(w.data)};
    const Queue queue{w.device, stream};
    if (w.order == WeightOrder::panels) return queue.run(DequantizeRows{to, map.panels(w.data)});
    if (is_sparse(w)) return queue.run(DequantizeRows{to, {}, {}, {}, map.slab_weights(w.data)});
    if (is_slabs(w.order)) return queue.run(DequantizeSlabs{to, map.slab_weights(w.data)});
    const RowMajorWeights rows = map.row_major(w.data);
    const ConstQuantizedView q{kernel_format(w.format), rows.codes(w.device), rows.float_scales()};
    queue.run(DequantizeRows{to, {}, q, rows.block_scales()});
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
    return PackedMap(describe_packed(format, rows, cols, device, facts_of(device).code, options))
        .bytes();
}

PackedView pack_into(const ConstQuantizedView& q, std::span<std::byte> out,
                     const PackOptions& options, Stream stream) {
    return pack_parts({&q, 1}, 0, out, options, stream);
}

PackedView pack_into(Parts experts, std::span<std::byte> out, const PackOptions& options,
                     Stream stream) {
    return pack_parts(experts, count_of(experts), out, options, stream);
}

void repack(const ConstQuantizedView& q, PackedView& out, Stream stream) {
    repack_parts({&q, 1}, 0, out, stream);
}

void repack(Parts experts, PackedView& out, Stream stream) {
    repack_parts(experts, count_of(experts), out, stream);
}

void unpack_into(const PackedView& w, const QuantizedView& out, Stream stream) {
    check_packed(w);
    if (w.experts > 0) fail("w has ", w.experts, " experts, but must be 1 layer: pass w.expert(e)");
    const int64_t global_scales = w.scale_per_row ? w.rows : 1;
    check_quantized_out(out, w.format, w.rows, w.cols, global_scales, w.device, w.has_zero_points);
    const Queue queue{w.device, stream};
    const PackedMap map(w);
    const ConstMatrixView globals{map.global_scales(w.data), DType::f32, 1, global_scales};
    w.rows == 0 ? queue.run(Fill{out.global_scale, 1})
                : queue.run(Convert{globals, out.global_scale});
    if (w.order == WeightOrder::panels) {
        queue.run(UnpackPanels{out, map.panels(w.data)});
    } else if (w.order == WeightOrder::rows) {
        unpack_rows(map.row_major(w.data), out, queue);
    } else {
        queue.run(dequant::Unpack{map.slab_weights(w.data), out});
    }
}

}  // namespace tilewright
