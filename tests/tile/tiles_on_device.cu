// Shared tiles against scalar loops: tensor copies of every rank, and one GEMM for every family.
#include <cmath>

#include "device.cuh"
#include "tilewright/pipeline/device_map.cuh"
#include "tilewright/pipeline/tile_map.hpp"

template <class Tile, int rank>
struct Maps {
    TileSource<Tile, rank> from;
    TileTarget<Tile, rank> to;
};

template <int rank>
struct Shape {
    int64_t extents[rank], strides[rank];
};

/// Where the target lacks the instruction, the host's maps stay.
template <class Tile, int rank, class T>
__global__ void write_maps(Maps<Tile, rank>* maps, const T* from, T* to, Shape<rank> shape) {
    if constexpr (enabled<Feature::tensormap_replace>) {
        write_map(maps->from, from, shape.extents, shape.strides);
        write_map(maps->to, to, shape.extents, shape.strides);
    }
}

/// Loads the tile at `corner` in the last plane. Writes what it sees to `seen`, and stores the
/// tile.
template <class Tile, int rank, StoreMode mode, class... Planes>
__global__ void copy_tile(const Maps<Tile, rank>* maps, float* seen, RowColumn corner,
                          Planes... planes) {
    if constexpr (enabled<Feature::tma>) {
        const auto& [from, to] = *maps;
        acquire_map(from), acquire_map(to);
        auto ring = SharedPlan<TileRing<1, 1, Tile>>().template part<0>();
        ring.fill(from.at(planes..., corner.row, corner.column));
        const Tile tile = ring.wait();
        constexpr bool along_k = Tile::major == Major::k;
#pragma unroll 1
        for (int i = 0; i < Tile::lines * Tile::line; ++i) {
            const int line = i / Tile::line, within = i % Tile::line;
            const uint32_t byte =
                byte_at<Tile::layout>(along_k ? line : within, along_k ? within : line);
            seen[i] = *detail::shared_pointer<typename Tile::Value>(tile.address + byte);
        }
        constexpr Feature tma = detail::on_use<Tile, Feature::tma>;
        fence_async_proxy<tma>();
        tma_store<mode>(to.at(planes..., corner.row, corner.column), tile);
        tma_store_commit<tma>();
        tma_store_wait<0, tma>();
    }
}

/// The tile overhangs the last rows and columns of a matrix that has gaps between its rows.
template <class Tile, StoreMode mode, int... planes>
bool copies_with(bool device_maps) {
    using T = typename Tile::Value;
    constexpr int rank = 2 + sizeof...(planes), rows = Tile::lines,
                  columns = Tile::line + 16 - Tile::line % 16;
    constexpr int stride = columns + 16, count = (planes * ... * (rows * stride));
    constexpr RowColumn corner{3, 32};
    Shape<rank> shape{{planes..., rows, columns}, {}};
    auto& [extents, strides] = shape;
    strides[rank - 1] = 1;
    for (int i = rank - 2; i >= 0; --i)
        strides[i] = i == rank - 2 ? stride : strides[i + 1] * extents[i + 1];
    const Managed<T> from(count, small_number), to(count, [](int) { return 1.0f; });
    const Managed<float> seen(Tile::lines * Tile::line, small_number);
    const auto kernel = copy_tile<Tile, rank, mode, decltype(planes)...>;
    constexpr int bytes = SharedPlan<TileRing<1, 1, Tile>>::bytes;
    OR_EXIT(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    const Maps<Tile, rank> by_host{make_tile_source<Tile>(from, extents, strides),
                                   make_tile_target<Tile>(to, extents, strides)};
    const auto first = reinterpret_cast<const uint8_t*>(&by_host);
    const Buffer memory(Bytes(first, first + sizeof by_host));
    const auto maps = reinterpret_cast<Maps<Tile, rank>*>(memory.words());
    if (device_maps) write_maps<<<1, 1>>>(maps, &from[0], &to[0], shape);
    kernel<<<1, 1, bytes>>>(maps, seen, corner, (planes - 1)...);
    finish_kernels();
    std::vector<float> stored(count, 1);
    bool right = true;
    for (int i = 0; i < Tile::lines * Tile::line; ++i) {
        const int row = corner.row + i / Tile::line, column = corner.column + i % Tile::line;
        const int index = count + (row - rows) * stride + column;
        const bool inside = row < rows && column < columns;
        right &= seen[i] == (inside ? small_number(index) : 0);
        if (inside) stored[index] = small_number(index) + (mode == StoreMode::add);
    }
    return right && std::equal(stored.begin(), stored.end(), &to[0]);
}

template <class Tile, StoreMode mode, int... planes>
bool copies() {
    return copies_with<Tile, mode, planes...>(false) && copies_with<Tile, mode, planes...>(true);
}

template <class Block, class In, class Out, int out_columns, Major a_major = Major::k,
          Major b_major = Major::k>
struct Gemm {
    using Mma = Block;
    static constexpr int m = Mma::c.rows, n = Mma::c.columns, k = Mma::a.columns;
    static constexpr int block = Mma::atom.scale_block(), scales = block ? k / block : 4;
    static constexpr bool tcgen05 = Mma::atom.instruction() == MmaInstruction::tcgen05;
    static constexpr int threads = tcgen05 ? 128 : Mma::threads, readers = tcgen05 ? 1 : threads;
    using A = SharedTile<In, m, k, a_major>;
    using B = SharedTile<In, n, k, b_major>;
    using C = SharedTile<Out, m, out_columns>;
    using Scaled = TileRing<2, readers, A, B, SharedScales<round_up(m, 128), scales>,
                            SharedScales<round_up(n, 128), scales>>;
    using Plan = SharedPlan<C, detail::Either<(block > 0), Scaled, TileRing<2, readers, A, B>>>;

    TileSource<A> a;
    TileSource<B> b;
    TileTarget<C> c;
    detail::ScaleView<const uint8_t> a_scales, b_scales;
};

constexpr int steps = 3;

template <class G, class Ring>
__device__ void produce(const G& g, Ring& ring) {
    for (int step = 0; step < steps; ++step) {
        const int k = step * G::k;
        const auto a = G::A::major == Major::k ? g.a.at(0, k) : g.a.at(k, 0);
        const auto b = G::B::major == Major::k ? g.b.at(0, k) : g.b.at(k, 0);
        if constexpr (G::block > 0) {
            ring.fill(a, b, g.a_scales.template tile<G::m, G::scales>(0, step),
                      g.b_scales.template tile<G::n, G::scales>(0, step));
        } else {
            ring.fill(a, b);
        }
    }
}

template <class G, class Ring, class D, class... Rest>
__device__ void multiply_stage(Ring& ring, D& d, Rest... rest) {
    if constexpr (G::block > 0) {
        const auto [a, b, a_scales, b_scales] = ring.wait();
        mma<typename G::Mma>(d, a, b, a_scales, b_scales, rest...);
    } else {
        const auto [a, b] = ring.wait();
        mma<typename G::Mma>(d, a, b, rest...);
    }
}

template <class G, class Ring>
__device__ auto sum_in_registers(Ring& ring, int thread) {
    auto acc = Fragment<float, G::Mma::c>::filled(99);
    for (int step = 0; step < steps; ++step) {
        multiply_stage<G>(ring, acc, thread, step > 0);
        if constexpr (G::Mma::atom.instruction() == MmaInstruction::wgmma) mma_wait<0>(acc);
        ring.release();
    }
    return acc;
}

template <class G, class Ring>
__device__ auto sum_in_tensor_memory(Ring& ring, int thread) {
    using Memory = TensorMemory<G::Mma::atom.cta_group>;
    __shared__ uint64_t barrier;
    __shared__ uint32_t slot;
    const Mbarrier done{shared_address(&barrier)};
    if (thread == 0) done.init(1);
    if (thread < 32) Memory::template allocate<512>(shared_address(&slot));
    sync_threads(1, 128);
    using Sums = TensorAccumulator<typename G::Mma>;
    const Sums acc{slot + (512 - Sums::columns) / 16 * 16};
    if (thread == 0) {
        for (int step = 0; step < steps; ++step) {
            multiply_stage<G>(ring, acc, step > 0);
            Memory::commit(ring.release_barrier());
        }
        Memory::commit(done);
    }
    __syncwarp();
    done.wait<G::Mma::atom.feature()>(0);
    const auto sums = load_fragment(acc, thread);
    sync_threads(1, 128);
    if (thread < 32) Memory::template free<512>(slot);
    return sums;
}

template <class G>
__global__ __launch_bounds__(G::threads + 32) void gemm(const __grid_constant__ G g) {
    if constexpr (enabled<Feature::tma> && enabled<G::Mma::atom.feature()>) {
        const typename G::Plan plan;
        const auto via = plan.template part<0>();
        auto ring = plan.template part<1>();
        const int thread = threadIdx.x;
        if (thread >= G::threads) {
            if (thread == G::threads) produce(g, ring);
        } else if constexpr (G::tcgen05) {
            store_fragment(g.c.at(0, 0), thread, sum_in_tensor_memory<G>(ring, thread), via, 2);
        } else {
            store_fragment(g.c.at(0, 0), thread, sum_in_registers<G>(ring, thread), via, 2);
        }
    }
}

/// An operand of small integers, times scales of 1/2, 1 or 2, so that every sum is exact.
template <class G, class Tile>
struct TestOperand {
    using T = typename Tile::Value;
    static constexpr int rows = Tile::rows, k = steps * G::k, bits = detail::Element<T>::bits;
    static constexpr int scale_columns = steps * G::scales;

    static float element(int row, int column) { return small_number(rows + row * k + column); }
    static int exponent(int row, int column) {
        return int(small_number(row * 31 + column) + 3) % 3 - 1;
    }
    static float value(int row, int column) {
        if constexpr (G::block == 0)
            return element(row, column);
        else
            return std::ldexp(element(row, column), exponent(row, column / G::block));
    }

    static Bytes codes() {
        Bytes bytes(rows * k * bits / 8);
        for (int i = 0; i < rows * k; ++i) {
            const T x =
                Tile::major == Major::k ? element(i / k, i % k) : element(i % rows, i / rows);
            uint64_t code = 0;
            std::memcpy(&code, &x, sizeof x);
            put_bits(bytes, i * bits, bits, code);
        }
        return bytes;
    }

    static Bytes scale_codes() {
        Bytes bytes(scale_128x4_bytes(rows, scale_columns));
        for (int i = 0; i < rows * scale_columns; ++i) {
            const int row = i / scale_columns, column = i % scale_columns,
                      e = exponent(row, column);
            scale_128x4_view(bytes.data(), rows, scale_columns)(row, column) =
                G::Mma::atom.scale == DType::ue8m0 ? 127 + e : (7 + e) << 3;
        }
        return bytes;
    }

    TileSource<Tile> source() const {
        constexpr int lines = Tile::major == Major::k ? rows : k, line = rows * k / lines;
        return make_tile_source<Tile>(reinterpret_cast<T*>(data.words()), {lines, line}, {line, 1});
    }
    detail::ScaleView<const uint8_t> scale_view() const {
        return scale_128x4_view(reinterpret_cast<const uint8_t*>(scales.words()), rows,
                                scale_columns);
    }

    Buffer data{codes()}, scales{scale_codes()};
};

template <class G>
void check_gemm(Target target, Tally& tally) {
    if (!target.has(G::Mma::atom.feature())) return;
    using Out = typename G::C::Value;
    const TestOperand<G, typename G::A> a;
    const TestOperand<G, typename G::B> b;
    const Managed<Out> c(G::m * G::n, small_number);
    OR_EXIT(
        cudaFuncSetAttribute(gemm<G>, cudaFuncAttributeMaxDynamicSharedMemorySize, G::Plan::bytes));
    gemm<G><<<1, G::threads + 32, G::Plan::bytes>>>(
        {a.source(), b.source(), make_tile_target<typename G::C>(c, {G::m, G::n}, {G::n, 1}),
         a.scale_view(), b.scale_view()});
    finish_kernels();
    bool right = true;
    for (int i = 0; i < G::m * G::n; ++i) {
        float sum = 0;
        for (int k = 0; k < a.k; ++k) sum += a.value(i / G::n, k) * b.value(i % G::n, k);
        right &= c[i] == Out(sum);
    }
    tally.add(detail::id(G::Mma::atom), right);
}

// nvcc's host stubs cannot spell a struct argument, so each case is a type with a name.
#define GEMM(name, atom, atoms, m, n, k, ...)                                      \
    struct name##Mma : BlockMma<TiledMma{atom##_mma, atoms##_layout}, m, n, k> {}; \
    using name = Gemm<name##Mma, __VA_ARGS__>
constexpr Major mn = Major::mn;
GEMM(Warps, "sm80_m16n8k16_f32_f16_f16", "(2,2,1)", 64, 48, 32, Float16, Float16, 16, mn, Major::k);
GEMM(Tf32, "sm80_m16n8k8_f32_tf32_tf32", "(1,2,1)", 32, 32, 16, float, float, 32, Major::k, mn);
GEMM(Wide, "sm90_wgmma_ss_m64n32k16_bf16", "(1,2,1)", 128, 128, 128, BFloat16, BFloat16, 64);
GEMM(Turned, "sm90_wgmma_ss_m64n32k16_bf16_amn_bmn", "(2,1,1)", 128, 128, 32, BFloat16, float, 32,
     mn, mn);
GEMM(Held, "sm90_wgmma_rs_m64n40k32_e4m3", "(1,1,1)", 128, 40, 96, Float8E4M3, float, 40);
GEMM(Nvfp4, "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16", "(4,2,1)", 128, 128, 128, Float4E2M1, float, 32);
GEMM(Mxfp8, "sm120_mxf8f6f4_m16n8k32_e4m3_ue8m0_vs32", "(4,2,1)", 128, 128, 128, Float8E4M3, float,
     32);
GEMM(Tensor, "sm100_f16_1cta_m128n48k16_bf16_amn", "(1,1,1)", 128, 48, 32, BFloat16, BFloat16, 24,
     mn);
GEMM(TensorFp4, "sm100_mxf4nvf4_1cta_m128n256k64_e2m1", "(1,1,1)", 128, 256, 128, Float4E2M1, float,
     64);
GEMM(TensorFp8, "sm100_mxf8f6f4_1cta_m128n64k32_e4m3", "(1,1,1)", 128, 64, 256, Float8E4M3, float,
     64);

template <class... G>
void check_gemms(Target target, Tally& tally) {
    (check_gemm<G>(target, tally), ...);
}

template <class Make>
bool is_refused(Make make) {
    try {
        make();
    } catch (const Error&) {
        return true;
    }
    return false;
}

bool refuses_bad_tensors() {
    using Tile = SharedTile<float, 8, 32>;
    const Managed<float> data(1024, small_number);
    return !is_refused([&] {
        make_tile_source<Tile>(data, {1, 8, 30}, {3, 32, 1});
    }) && is_refused([&] {
        make_tile_target<Tile>(data, {8, 30}, {32, 1});
    }) && is_refused([&] {
        make_tile_source<Tile>(data, {8, 30}, {30, 1});
    }) && is_refused([&] {
        make_tile_source<Tile>(data, {8, 32}, {64, 2});
    }) && is_refused([&] {
        make_tile_source<Tile>(data, {0, 32}, {32, 1});
    }) && is_refused([&] {
        make_tile_source<Tile>(data + 1, {8, 32}, {32, 1});
    });
}

int main() {
    const Target target = loaded_target();
    Tally tally;
    if (!target.has(Feature::tma)) return tally.finish(target);
    constexpr StoreMode overwrite = StoreMode::overwrite, add = StoreMode::add;
    EXPECT(copies<SharedTile<BFloat16, 320, 96>, overwrite>);
    EXPECT(copies<SharedTile<Float16, 192, 16, mn>, add, 2>);
    EXPECT(copies<SharedTile<float, 8, 36>, add, 2, 3>);
    EXPECT(copies<SharedTile<Float8E4M3, 96, 264, mn>, overwrite, 2, 1, 3>);
    EXPECT(copies<SharedTile<BFloat16, 8, 48>, add>);
    EXPECT(refuses_bad_tensors);
    check_gemms<Warps, Tf32, Wide, Turned, Held, Nvfp4, Mxfp8, Tensor, TensorFp4, TensorFp8>(target,
                                                                                             tally);
    return tally.finish(target);
}
