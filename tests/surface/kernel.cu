// The device calls that the manual shows and that no example makes, for sm_100a. The kernels are
// compiled and never run.
#include <tilewright/atom/cluster.cuh>
#include <tilewright/atom/control.cuh>
#include <tilewright/atom/copy.cuh>
#include <tilewright/atom/mbarrier.cuh>
#include <tilewright/atom/tensor_memory.cuh>
#include <tilewright/atom/tma.cuh>
#include <tilewright/atom/tma_pair.cuh>
#include <tilewright/pipeline/ring.cuh>
#include <tilewright/tile.cuh>

using namespace tilewright;

__global__ void tensor_copies(const __grid_constant__ TensorMap map, const void* from,
                              uint32_t at) {
    require<Feature::tma>();
    const Mbarrier full{at};
    full.init(1);
    fence_mbarrier_init();
    full.arrive_expecting(16);
    bulk_load(at, from, 16, full);
    tma_prefetch(map, 0, 0, 0);
    tma_multicast(at, map, 0, 0, full, 0b11);
    full.wait(0);
    full.arrive();
    fence_async_proxy();
    tma_store(map, 0, 0, at);
    tma_store_commit();
    tma_store_wait();
}

constexpr TiledMma warp{"sm80_m16n8k16_f32_bf16_bf16"_mma};
using Warp = BlockMma<warp, 16, 16, 16>;
using Square = SharedTile<BFloat16, 16, 16>;
constexpr SharedLayout plain = shared_tile(SwizzleMode::none, Major::k, 16, {16, 16});

__global__ void fragments(TileView<float> view, const __grid_constant__ TileTarget<Square> target,
                          const __grid_constant__ TileSource<Square> source, Square tile) {
    using Acc = Fragment<float, Warp::c>;
    const int thread = threadIdx.x;
    Acc acc = Acc::filled(1);
    load_tile(view, thread, acc);
    tma_load(tile, source.at(0, 0), Mbarrier{0});
    mma<Warp>(acc, load_fragment<Warp::a>(tile, thread), tile, thread);
    const Reduced<Per::column, Acc> total = reduce<Per::column>(acc, Plus{});
    acc = elementwise([](float x, float y) { return x * y; }, acc / total, 2.0f);
    acc.set(acc.count - 1, acc[0]);
    store_tile(view, thread, acc);
    store_fragment(tile, thread, convert<BFloat16>(acc));
    tma_store<StoreMode::add>(target.at(0, 0), tile);

    const ARegisters<Warp::atom> a = {};
    store_shared<TiledCopy{"stmatrix_x4"_copy, Warp::a, 16}, plain>(tile.address, a, thread);
    copy<"stmatrix_x4"_copy>(tile.address, a);
}

constexpr TiledMma scaled{"sm100_mxf4nvf4_1cta_m128n16k64_e2m1"_mma};
using Scaled = BlockMma<scaled, 128, 16, 64>;
using Ring = TileRing<2, 1, SharedTile<Float4E2M1, 128, 64>, SharedTile<Float4E2M1, 16, 64>,
                      SharedScales<128, 4>>;

__global__ void tensor_memory(float* out, uint32_t address) {
    using Memory = TensorMemory<>;
    const SharedPlan<Ring> plan;
    auto ring = plan.part<0>();
    const TensorAccumulator<Scaled> acc{address};
    static_assert(acc.columns <= 32);
    const auto [a, b, scales] = ring.wait();
    mma<Scaled>(acc, a, b, scales, scales);
    Memory::commit(ring.release_barrier());
    *out = load_fragment(acc, threadIdx.x)[0];

    const uint64_t descriptor = matrix_descriptor<plain, MmaInstruction::tcgen05>(a.address);
    Memory::copy_scales(address, scales.address);
    tcgen05_mma<Scaled::atom>(address, descriptor, descriptor, TensorScales{address, address});
    Memory::wait_stores();
}
