// Packing and unpacking.
#include <algorithm>
#include <cmath>

#include "checks.hpp"
#include "gpu/runtime.hpp"
#include "packed_map.hpp"
#include "survey.hpp"

namespace tilewright {

using namespace detail;

namespace {

WeightOrder fastest_order(Format format, Device device) {
    const bool is_hopper = device.is_gpu() && gpu::facts(device).target.has(Feature::wgmma);
    return is_hopper && sm90::has_decoder(format) ? WeightOrder::sm90 : WeightOrder::panels;
}

bool is_float(double value) { return std::abs(value) < 0x1p128 && double(float(value)) == value; }

/// Fills Hopper's tables. Returns the first row that 16-bit operands cannot hold exactly, or -1.
int64_t fill_sm90_tables(const std::vector<RowFacts>& rows, const sm90::Weights& w) {
    using namespace sm90;
    const auto unit_of = [&](const RowFacts& row) {
        const int exponent =
            is_mx(w.format) ? row.highest - info(DType::ue8m0).bias() : nvfp4_unit_exponent;
        return row.all_zero ? 0 : std::ldexp(double(row.global_scale), exponent);
    };
    int headroom = 0;
    for (const RowFacts& row : rows) {
        if (unit_of(row) != 0) headroom = std::max(headroom, -std::ilogb(unit_of(row)));
    }
    *w.headroom = std::min(headroom, max_headroom);
    for (int64_t i = 0; i < w.rows; ++i) {
        const RowFacts& row = rows[i];
        const double factor = std::ldexp(unit_of(row), *w.headroom);
        const bool too_wide =
            is_mx(w.format) && row.highest - row.lowest > top_exponent - lowest_exponent;
        // fp16 operands are twice the unit's multiples, so their factor is half of it.
        if (too_wide || !is_float(factor) || !is_float(unit_of(row) / 2)) return i;
        w.row_factors[i] = float(factor);
        w.row_highest[i] = uint8_t(row.highest);
    }
    return -1;
}

/// Packs in `out.order`, or if that cannot hold q and `may_widen`, in panels.
void fill(const ConstQuantizedView& q, PackedView& out, bool may_widen, Stream stream) {
    const Queue queue{out.device, stream};
    const PackedMap map(out);
    const std::vector<RowFacts> rows = survey(q, queue);

    std::vector<float> tables(map.table_bytes() / sizeof(float));
    for (int64_t i = 0; i < out.rows; ++i)
        map.global_scales(tables.data())[i] = rows[i].global_scale;
    if (out.order == WeightOrder::sm90) {
        const int64_t wide_row = fill_sm90_tables(rows, map.sm90_weights(tables.data()));
        if (wide_row >= 0 && !may_widen) {
            fail("q's row ", wide_row, " (scale bytes ", rows[wide_row].lowest, " to ",
                 rows[wide_row].highest, ", global_scale ", rows[wide_row].global_scale,
                 ") needs the slower exact kernel, but out was packed for the fast one: pack it "
                 "without out, and capture graphs again");
        }
        if (wide_row >= 0) out.order = WeightOrder::panels;
    }
    out.scale_per_row = q.global_scale.data && q.global_scale.cols != 1;

    queue.copy(out.data, tables.data(), map.table_bytes());
    if (out.order == WeightOrder::sm90) {
        queue.run(sm90::Pack{q, map.sm90_weights(out.data)});
    } else {
        const int64_t used = map.bytes(out.order);
        queue.clear(static_cast<char*>(out.data) + used,
                    map.bytes(fastest_order(out.format, out.device)) - used);
        queue.run(PackPanels{q, map.panels(out.data)});
    }
    queue.finish();
}

}  // namespace

std::size_t packed_bytes(Format format, int64_t rows, int64_t cols, Device device) {
    check_weight_shape("w", format, rows, cols);
    return PackedMap(format, rows, cols).bytes(fastest_order(format, device));
}

PackedView pack_into(const ConstQuantizedView& q, std::span<std::byte> out, Stream stream) {
    check_quantized(q);
    const Device device = q.codes.device;
    check_bytes("out", out, packed_bytes(q.format, q.rows(), q.cols(), device));
    PackedView packed{
        out.data(), q.format, q.rows(), q.cols(), device, false, fastest_order(q.format, device)};
    fill(q, packed, true, stream);
    return packed;
}

void repack(const ConstQuantizedView& q, PackedView& out, Stream stream) {
    check_quantized(q);
    check_packed(out);
    if (q.format != out.format || q.rows() != out.rows || q.cols() != out.cols) {
        fail("q is ", info(q.format).name, " ", shape_text(q.rows(), q.cols()), ", but out is ",
             info(out.format).name, " ", shape_text(out.rows, out.cols));
    }
    check_device("q", q.codes.device, "out", out.device);
    fill(q, out, false, stream);
}

void unpack_into(const PackedView& w, const QuantizedView& out, Stream stream) {
    check_packed(w);
    const int64_t global_scales = w.scale_per_row ? w.rows : 1;
    check_quantized_out(out, w.format, w.rows, w.cols, global_scales, w.device);
    const Queue queue{w.device, stream};
    const PackedMap map(w);
    if (w.rows == 0) return queue.run(Fill{out.global_scale, 1});
    queue.run(Convert{{map.global_scales(w.data), DType::f32, 1, global_scales}, out.global_scale});
    w.order == WeightOrder::sm90 ? queue.run(sm90::Unpack{map.sm90_weights(w.data), out})
                                 : queue.run(UnpackPanels{map.panels(w.data), out});
}

}  // namespace tilewright
