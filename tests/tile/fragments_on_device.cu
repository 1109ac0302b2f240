// Fragments against scalar loops: reductions, broadcasts, conversions, C as A, and shared tiles.
#include <cmath>

#include "device.cuh"

constexpr MmaAtom warp_atom = "sm80_m16n8k16_f32_bf16_bf16"_mma;
constexpr TiledMma two_down{warp_atom, "(2,1,1)"_layout}, two_across{warp_atom, "(1,2,1)"_layout};
constexpr int rows = 64, columns = 32, area = rows * columns;

template <class T>
__device__ TileView<T> view(T* data, int height = rows, int width = columns) {
    return {data, {height, width}, {width, 1}};
}

// Ways to deal out a tile of 64 x 32.
struct TallMma {  // two atoms down each warp
    using Mma = BlockMma<two_down, rows, columns, columns>;
    static constexpr Partition held = Mma::c;
};
struct WideMma {
    using Mma = BlockMma<two_across, rows, columns, columns>;
    static constexpr Partition held = Mma::c;
};
struct OperandA {
    static constexpr Partition held = TallMma::Mma::a;
};
struct RunsOfEight {
    static constexpr Partition held =
        make_partition(row_major({16, 4}), row_major({1, 8}), rows, columns);
};
struct Scattered {
    static constexpr Partition held =
        make_partition(column_major({8, 8}), row_major({1, 1}), rows, columns);
};

/// out = (x - largest) * sum, with both taken along rows or columns of x below its diagonal.
template <class Deal, Per per>
__global__ void center(const float* x, float* out, float* sums) {
    Fragment<float, Deal::held> f;
    load_tile(view(x), threadIdx.x, f);
    f = where(
        f, threadIdx.x, [](int row, int column) { return column <= row; }, -1);
    const auto sum = reduce<per>(reduce_in_thread<per>(f, Plus{}) * 2.0f, Plus{}) / 2.0f;
    store_tile(view(out), threadIdx.x, (f - reduce<per>(f, Maximum{})) * sum);
    store_tile(TileView<float>{sums, {rows, columns}, {1, 1}}, threadIdx.x, sum);
}

template <class Deal, Per per>
bool reduces() {
    const Managed<float> x(
        area, [](int i) { return i == 40 * columns + 9 ? NAN : small_number(i) - i % 13; });
    const Managed<float> out(area, small_number), sums(rows, small_number);
    center<Deal, per><<<1, 64>>>(x, out, sums);
    finish_kernels();
    const auto masked = [&](int i) { return i % columns <= i / columns ? x[i] : -1; };
    const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    const auto line = [](int i) { return per == Per::row ? i / columns : i % columns; };
    std::vector<float> sum(rows), largest(rows, -INFINITY);
    for (int i = 0; i < area; ++i) {
        sum[line(i)] += masked(i);
        largest[line(i)] = std::max(largest[line(i)], masked(i));
    }
    bool right = true;
    for (int i = 0; i < area; ++i) {
        right &= same(out[i], (masked(i) - largest[line(i)]) * sum[line(i)]);
        right &= same(sums[line(i)], sum[line(i)]);
    }
    return right;
}

__device__ void multiply_by(Fragment<float, TallMma::Mma::c>& acc,
                            const Fragment<BFloat16, TallMma::Mma::b>& b) {
    mma<TallMma::Mma>(acc, convert<BFloat16, TallMma::Mma::a>(acc), b, threadIdx.x, false);
}

/// out = (a * b^T) * b^T, with the first product never leaving its registers.
__global__ void multiply_twice(const BFloat16* a, const BFloat16* b, float* out) {
    using Mma = TallMma::Mma;
    Fragment<BFloat16, Mma::a> a_held;
    Fragment<BFloat16, Mma::b> b_held;
    load_tile(view(a), threadIdx.x, a_held);
    load_tile(view(b, columns), threadIdx.x, b_held);
    auto acc = Fragment<float, Mma::c>::filled(99);
    mma<Mma>(acc, a_held, b_held, threadIdx.x, false);
    multiply_by(acc, b_held);
    store_tile(view(out), threadIdx.x, acc);
}

bool uses_c_as_a() {
    const Managed<BFloat16> a(area, small_number);
    const Managed<BFloat16> b(area, [](int i) { return std::fmod(small_number(i + area), 2.0f); });
    const Managed<float> out(area, small_number);
    multiply_twice<<<1, 64>>>(a, b, out);
    finish_kernels();
    const auto times_b = [&](const auto& x) {
        std::vector<float> y(area);
        for (int i = 0; i < area * columns; ++i) {
            const int k = i % columns, to = i / columns;
            y[to] += x[to / columns * columns + k] * b[to % columns * columns + k];
        }
        return y;
    };
    const std::vector<float> expected = times_b(times_b(a));
    return std::equal(expected.begin(), expected.end(), &out[0]);
}

/// Converts x to T, and hands it from one partition to another through a shared tile.
template <class T, Major major, class From, class To>
__global__ void hand_over(const float* x, double* out) {
    const auto tile = SharedPlan<SharedTile<T, rows, columns, major>>().template part<0>();
    Fragment<float, From::held> f;
    load_tile(view(x), threadIdx.x, f);
    store_fragment(tile, threadIdx.x, convert<T>(f));
    __syncthreads();
    store_tile(view(out), threadIdx.x, convert<double>(load_fragment<To::held>(tile, threadIdx.x)));
}

template <class T, Major major, class From, class To>
bool hands_over() {
    // Ties, subnormals and overflow in each narrow type.
    const Managed<float> x(area,
                           [](int i) { return std::ldexp(float(i % 2 ? i : -i), i % 37 - 28); });
    const Managed<double> out(area, small_number);
    hand_over<T, major, From, To>
        <<<1, 64, SharedPlan<SharedTile<T, rows, columns, major>>::bytes>>>(x, out);
    finish_kernels();
    return std::equal(&x[0], x + area, &out[0],
                      [](float in, double got) { return float(T(in)) == got; });
}

int main() {
    const Target target = loaded_target();
    Tally tally;
    EXPECT(reduces<TallMma, Per::row>);
    EXPECT(reduces<OperandA, Per::row>);
    EXPECT(reduces<RunsOfEight, Per::row>);
    EXPECT(reduces<WideMma, Per::column>);
    EXPECT(reduces<Scattered, Per::column>);
    EXPECT(uses_c_as_a);
    EXPECT(hands_over<BFloat16, Major::k, TallMma, RunsOfEight>);
    EXPECT(hands_over<BFloat16, Major::mn, WideMma, OperandA>);
    EXPECT(hands_over<Float16, Major::k, Scattered, OperandA>);
    EXPECT(hands_over<Float8E4M3, Major::k, RunsOfEight, WideMma>);
    EXPECT(hands_over<Float8E5M2, Major::mn, TallMma, RunsOfEight>);
    EXPECT(hands_over<Float4E2M1, Major::k, RunsOfEight, RunsOfEight>);
    EXPECT(hands_over<float, Major::k, TallMma, Scattered>);
    EXPECT(hands_over<double, Major::mn, RunsOfEight, WideMma>);
    return tally.finish(target);
}
