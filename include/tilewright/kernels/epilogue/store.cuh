// From a fragment of accumulators to y, for every family. The fragment's rows are tokens.
//
// The short way is unrolled. It serves a dense 16-bit y, with nothing after the bias but a c like
// y. Everything else goes through a loop that holds one copy of its code.
#pragma once

#include "tilewright/kernels/epilogue/scaling.cuh"
#include "tilewright/layout/inverse.hpp"

namespace tilewright::detail {

/// Calls visit.operator()<i>() for each i below `count`.
template <int count, class Visit>
TILEWRIGHT_DEVICE void for_each_index(Visit visit) {
    [&]<int... i>(Indices<i...>) { (visit.template operator()<i>(), ...); }
    (indices<count>());
}

/// (place in a run of neighbours in y, run) to a thread's value.
TILEWRIGHT_CONSTEXPR Layout values_by_run(const Partition& held) {
    const Layout run = contiguous_inverse(matrix_axis(held.layout.mode(1), held.rows, 1));
    return make_layout(run, complement(run, held.values()));
}

/// Stores sums of double or int32_t in their own type. The loads of a batch go before its stores,
/// which would hold them up.
template <Partition held, class Sum>
TILEWRIGHT_DEVICE void store_exact(const GemmParams& p, const Place& place, const Sum* sums) {
    using T = Either<same_type<Sum, double>, double, uint32_t>;
    constexpr int batch = 64 / sizeof(T);
    const ExactEpilogue<T> exact(p.epilogue, place.group);
    const RowColumn own = row_column_at<held>(thread_among<held.threads()>(), 0);
    for_each_index<held.values() / batch>([&]<int index>() {
        RowColumn corner{place.token + own.row, place.row + own.column};
        pin_registers(corner.row), pin_registers(corner.column);  // or all addresses would be kept
        const auto for_each_own = [&](auto visit) {
#pragma unroll
            for (int i = 0; i < batch; ++i) {
                const RowColumn offset = row_column_at<held>(0, index * batch + i);
                const int token = corner.row + offset.row, col = corner.column + offset.column;
                if (token < place.end && col < p.n) visit(i, token, col);
            }
        };
        T addends[batch] = {};
        if (p.epilogue.exact_beta != 0)
            for_each_own([&](int i, int token, int col) { addends[i] = exact.addend(token, col); });
        for_each_own([&](int i, int token, int col) {
            exact.store(token, col, sums[index * batch + i], addends[i]);
        });
    });
}

/// One thread's part in storing a tile. If it `is_partial`, a CTA's own tokens or values may start
/// within the tile. The thread has registers to finish `most` values at a time.
template <Partition held, bool is_partial = false, int most = 64>
class TileStore {
public:
    /// One that is never used.
    TILEWRIGHT_DEVICE explicit TileStore(const GemmParams& p) : p_(p) {}
    TILEWRIGHT_DEVICE TileStore(const GemmParams& p, const Place& place,
                                ValueRange own = {0, count})
        : p_(p),
          thread_(thread_among<held.threads()>()),
          group_(place.group),
          tokens_(place.end - place.token),
          own_(own) {
        const auto [token, col] = row_column_at<held>(thread_, 0);
        at_ = {place.token + token, place.row + col};
        begin_ = {place.begin - at_.row, 0};
        end_ = {min(tokens_, held.rows) - token, min(p.n - place.row, held.columns) - col};
        if constexpr (is_partial && count > granule) {
            // The values run along either the tokens or the columns.
            constexpr RowColumn step = offset(granule);
            const int first = own.begin / granule, last = own.end / granule;
            if (step.row > 0) begin_.row = max(begin_.row, first * step.row);
            if (step.row > 0) end_.row = min(end_.row, last * step.row);
            if (step.column > 0) begin_.column = first * step.column;
            if (step.column > 0) end_.column = min(end_.column, last * step.column);
        }
    }

    /// Works out now, while the thread would only wait, what the short way needs.
    TILEWRIGHT_DEVICE TileStore prepared() {
        find_corner(), pin_registers(end_.row), pin_registers(end_.column);
        if constexpr (is_partial) pin_registers(begin_.row), pin_registers(begin_.column);
        return *this;
    }

    /// Whole warps call it. A `function(token, col, value)` takes the place of all after the bias.
    template <class Scaling, class Function>
    TILEWRIGHT_DEVICE void operator()(Fragment<float, held>& acc, const Scaling& scaling,
                                      const Function& function) {
        const bool is_short = same_type<Function, StoreToY> && p_.short_run >= run;
        if (keeps_corner && is_short && !has_corner_) find_corner();
        for_each_index<ceil_div(count, part)>([&]<int index>() {
            constexpr int first = index * part, end = lesser(first + part, count);
            if (part < count && (first >= own_.end || end <= own_.begin)) return;
            if (first > 0 && offset(first).row >= tokens_) return;
            scaling.template apply<first, end>(p_, thread_, acc);
            if (is_short) store_short<first, end>(acc.registers);
        });
        if (is_short) return;
        advance(own_.begin / batch);
#pragma unroll 1
        for (int index = own_.begin / batch;
             __any_sync(0xFFFFFFFF, end_.row > 0 && (end_.column > 0 || wraps)); ++index) {
            float values[batch];
            pick<0, ceil_div(count, batch)>(index, acc.registers, values);
            store_batch(values, function);
            if (count == batch || (wraps && index + 1 == count / batch)) break;
            advance(1);
            if (wraps && index + 1 == half_batches) advance(-half_batches), move(offset(count / 2));
        }
    }

private:
    static constexpr int count = held.values();
    static constexpr Layout order = values_by_run(held);
    static constexpr int run = size(order.mode(0)), granule = 2 * run;
    static_assert(run == 2 || run == 4);

    /// The short way does all of a part's arithmetic before its first store, which would hold that
    /// up. A CTA of a cluster skips the parts that are not its own.
    static constexpr int parts = is_partial && count >= 32 ? 4 : ceil_div(count, most);
    static constexpr int part = round_up(count / parts, lesser(count, 8));
    /// Whether the parts share y's address, for which the widest tiles have no registers.
    static constexpr bool keeps_corner = part < count && count <= 88;

    /// The lane this far away has the same columns of other tokens.
    static constexpr int partner = row_column_at<held>(1, 0).column == 0   ? 1
                                   : row_column_at<held>(4, 0).column == 0 ? 4
                                                                           : 0;
    static constexpr int batch =
        lesser(count, most < 16                                                    ? 4
                      : count < 64 || most < 32 || (most == 32 && count % 16 != 0) ? 8
                      : count < 128                                                ? 16
                                                                                   : 32);

    /// From the thread's first element to its ith in that order.
    static constexpr TILEWRIGHT_DEVICE RowColumn offset(int i) {
        return row_column_at<held>(0, at<order>(i % count));
    }

    TILEWRIGHT_DEVICE bool owns(int token, int col) const {
        return (token < end_.row) & (col < end_.column) &
               (!is_partial || ((token >= begin_.row) & (col >= begin_.column)));
    }

    /// Whether the second half of the values goes along the columns again, for other tokens.
    static constexpr int half_batches = count / 2 / batch;
    static constexpr bool wraps = half_batches > 1 && offset(batch).column > 0 &&
                                  offset(count / 2).column == 0;

    /// Takes the element so far on for the thread's first.
    TILEWRIGHT_DEVICE void move(RowColumn by) {
        at_.row += by.row, begin_.row -= by.row, end_.row -= by.row;
        at_.column += by.column, begin_.column -= by.column, end_.column -= by.column;
    }
    TILEWRIGHT_DEVICE void advance(int batches) {
        move({batches * offset(batch).row, batches * offset(batch).column});
    }

    /// Registers have no run-time index, so a tree of branches finds a batch among those from
    /// `low`.
    template <int low, int high>
    static TILEWRIGHT_DEVICE void pick(int index, const float* acc, float (&values)[batch]) {
        if constexpr (high - low > 1) {
            constexpr int middle = (low + high) / 2;
            index < middle ? pick<low, middle>(index, acc, values)
                           : pick<middle, high>(index, acc, values);
        } else {
#pragma unroll
            for (int i = 0; i < batch; ++i) values[i] = acc[at<order>((low * batch + i) % count)];
            pin_registers(values);
        }
    }

    /// Calls visit(i, its place, its address) for every `step`th value of [first, end). `down` and
    /// `across` are the bytes to the next token, and to the next pair of columns.
    template <int first, int end, int step, class Pitch, class Visit>
    static TILEWRIGHT_DEVICE void walk(char* address, Pitch down, Pitch across, Visit visit) {
#pragma unroll
        for (int i = first; i < end; i += step) {
            const RowColumn own = offset(i), last = i > first ? offset(i - step) : RowColumn{0, 0};
            address += int64_t(down) * (own.row - last.row) +
                       int64_t(across) * ((own.column - last.column) / 2);
            if (sizeof(Pitch) > 4) pin_registers(address);  // or each is worked out from the start
            visit(i, own, address);
        }
    }

    /// The thread's first element in a dense 16-bit matrix.
    TILEWRIGHT_DEVICE char* corner_of(const ConstMatrixView& matrix, int64_t stride) const {
        const int64_t first = int64_t(at_.row) * int(matrix.row_stride) + at_.column;
        return (char*)matrix.data + 2 * (group_ * stride + first);
    }

    TILEWRIGHT_DEVICE void find_corner() {
        y_corner_ = corner_of(p_.epilogue.y, p_.epilogue.y_stride), has_corner_ = true;
        pin_registers(y_corner_);
    }

    template <int first, int end>
    TILEWRIGHT_DEVICE void store_short(float* acc) const {
        const Epilogue& e = p_.epilogue;
        uint32_t words[(end - first) / 2];
        const auto for_each_run = [&](char* corner, int pitch, auto visit) {
            walk<first, end, run>(corner, 2 * pitch, 4, [&](int i, RowColumn own, char* address) {
                visit(owns(own.row, own.column), address,
                      reinterpret_cast<uint32_t(&)[run / 2]>(words[(i - first) / 2]));
            });
        };
        const auto add_c = [&]<DType type>() {
#pragma unroll
            for (int i = first; i < end; ++i)
                acc[at<order>(i)] += e.beta * half_of<type>(words[(i - first) / 2], i % 2);
        };
        if (e.beta != 0) {
            for_each_run(corner_of(e.c, e.c_stride), int(e.c.row_stride),
                         [](bool owned, char* from, auto& to) { load_once_if(owned, from, to); });
            e.y.type == DType::bf16 ? add_c.template operator()<DType::bf16>()
                                    : add_c.template operator()<DType::f16>();
        }
#pragma unroll
        for (int i = first; i < end; i += 2)
            words[(i - first) / 2] =
                round_pair_to(e.y.type, acc[at<order>(i)], acc[at<order>(i + 1)]);
        pin_registers(words);
        char* corner = has_corner_ || keeps_corner ? y_corner_ : corner_of(e.y, e.y_stride);
        for_each_run(corner, int(e.y.row_stride), [](bool owned, char* to, auto& from) {
            store_if<16 * run>(owned, to, from[0], from[run / 2 - 1]);
        });
    }

    template <class Function>
    TILEWRIGHT_DEVICE void store_batch(float (&values)[batch], const Function& function) const {
#pragma unroll
        for (int i = 0; i < batch; ++i) {
            const auto [token, col] = offset(i);
            if (owns(token, col)) function(at_.row + token, at_.column + col, values[i]);
        }
    }

    /// Calls visit(i, its place, its address in y or c) for the first value of each pair in a
    /// batch.
    template <class Visit>
    TILEWRIGHT_DEVICE void for_each_pair(const ConstMatrixView& matrix, int64_t stride, int bytes,
                                         Visit visit) const {
        const bool gates = p_.epilogue.gates();
        char* corner =
            address_of(matrix, at_.row, at_.column >> gates, bytes) + bytes * group_ * stride;
        walk<0, batch, 2>(corner, bytes * matrix.row_stride, bytes * matrix.col_stride << !gates,
                          visit);
    }
    TILEWRIGHT_DEVICE bool owns_second(RowColumn pair) const {
        return !p_.epilogue.gates() & owns(pair.row, pair.column + 1);
    }

    TILEWRIGHT_DEVICE void store_batch(float (&values)[batch], StoreToY) const {
        const Epilogue& e = p_.epilogue;
        e.activate(values);
        const auto add_c = [&]<int bits>() {
            for_each_pair(e.c, e.c_stride, bits / 8, [&](int i, RowColumn own, char* from) {
                const auto load = [&](bool owned, char* at) {
                    return value_of(bits == 32 ? DType::f32 : e.c.type, load_if<bits>(owned, at));
                };
                values[i] += e.beta * load(owns(own.row, own.column), from);
                values[i + 1] += e.beta * load(owns_second(own), from + bits / 8 * e.c.col_stride);
            });
        };
        if (e.beta != 0)
            e.c.type == DType::f32 ? add_c.template operator()<32>()
                                   : add_c.template operator()<16>();

        const auto wide = [&](int i) { return __float_as_uint(values[i]); };
        const auto narrow = [&](int i) {
            return round_pair_to(e.y.type, values[i], values[i + 1]);
        };
        const bool in_pairs = p_.y_run > 1 && !e.gates();
        if (e.y.type == DType::f32) {
            for_each_pair(e.y, e.y_stride, 4, [&](int i, RowColumn own, char* to) {
                store_if<64>(in_pairs & owns(own.row, own.column), to, wide(i), wide(i + 1));
                store_if<32>(!in_pairs & owns(own.row, own.column), to, wide(i));
                store_if<32>(!in_pairs & owns_second(own), to + 4 * e.y.col_stride, wide(i + 1));
            });
        } else if (in_pairs || e.gates()) {
            const auto store = [&]<int bits>() {
                for_each_pair(e.y, e.y_stride, 2, [&](int i, RowColumn own, char* to) {
                    store_if<bits>(owns(own.row, own.column), to, narrow(i));
                });
            };
            in_pairs ? store.template operator()<32>() : store.template operator()<16>();
        } else {
            // A store costs by the sectors that it touches. So two lanes swap their second values,
            // and each store has whole pairs of half as many tokens.
            const bool is_odd = thread_ & partner;
            const auto swapped = [](auto own) { return __shfl_xor_sync(0xFFFFFFFF, own, partner); };
            TileStore second = *this;
            second.at_.row = swapped(at_.row), second.begin_.row = swapped(begin_.row),
            second.end_.row = swapped(end_.row);
            second.move({0, 1});
            uint32_t words[batch / 2];
#pragma unroll
            for (int i = 0; i < batch; i += 2)
                words[i / 2] = pick_bytes(narrow(i), swapped(narrow(i)), is_odd ? 0x1076 : 0x7610);
#pragma unroll
            for (int turn = 0; turn < 2; ++turn) {
                const TileStore part = is_odd == turn ? TileStore(*this) : TileStore(second);
                part.for_each_pair(e.y, e.y_stride, 2, [&](int i, RowColumn own, char* to) {
                    store_if<16>(part.owns(own.row, own.column), to, words[i / 2] >> 16 * turn);
                });
            }
        }
    }

    const GemmParams& p_;
    int thread_;
    uint32_t group_;
    int tokens_;  ///< that are left from the tile's first on, which all lanes agree on
    ValueRange own_;
    RowColumn at_;           ///< the thread's first element
    RowColumn begin_, end_;  ///< of what it stores, counted from there
    char* y_corner_ = nullptr;
    bool has_corner_ = false;
};

}  // namespace tilewright::detail
