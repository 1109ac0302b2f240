// Step 9: causal FlashAttention for Hopper, in bf16 with heads of 128. A block takes 128 queries.
// One thread loads, and two warpgroups take turns: one multiplies while the other is in softmax.
#include <tilewright/pipeline/tile_map.hpp>

#include "attention_check.cuh"

using namespace tilewright;

constexpr int side = 128;  // of every tile: queries, keys, and the elements of a head
constexpr Layout groups = "(2,1,1)"_layout;
using QK = BlockMma<TiledMma{"sm90_wgmma_ss_m64n128k16_bf16"_mma, groups}, side, side, side>;
using PV = BlockMma<TiledMma{"sm90_wgmma_rs_m64n128k16_bf16_bmn"_mma, groups}, side, side, side>;
constexpr int consumers = QK::threads;

using Tile = SharedTile<BFloat16, side, side>;
using ValueTile = SharedTile<BFloat16, side, side, Major::mn>;  // P * V sums over V's rows
using Plan = SharedPlan<TileRing<1, consumers, Tile>, TileRing<2, consumers, Tile>,
                        TileRing<2, consumers, ValueTile>>;

struct Tensors {  // each is (head, token, element)
    TileSource<Tile, 3> q, k;
    TileSource<ValueTile, 3> v;
    TileTarget<Tile, 3> out;
};

__global__ __launch_bounds__(consumers + 128, 1) void attend(const __grid_constant__ Tensors t) {
    const Plan plan;
    auto queries = plan.part<0>();
    auto keys = plan.part<1>();
    auto values = plan.part<2>();
    const int thread = threadIdx.x, group = warp_index() / 4, head = blockIdx.y;
    const int first = (gridDim.x - 1 - blockIdx.x) * side;  // the longest rows start first
    if (group == 2) {
        shrink_registers<24>();
        if (warp_index() % 4 != 0 || !elect_one()) return;
        queries.fill(t.q.at(head, first, 0));
        for (int key = first; key >= 0; key -= side) {
            keys.fill(t.k.at(head, key, 0));
            values.fill(t.v.at(head, key, 0));
        }
        return;
    }
    grow_registers<240>();
    if (group == 1) arrive_threads(1, consumers);  // group 0 has the first turn

    // The tile on the diagonal is the only one with a mask.
    constexpr float scale = 1.44269504f / 11.3137085f;  // log2(e) / sqrt(128)
    const Tile q = queries.wait();
    Fragment<float, QK::c> s = {};
    mma<QK>(s, q, keys.wait(), thread, false);
    mma_wait<0>(s);
    keys.release();
    const auto is_visible = [](int query, int key) { return key <= query; };
    s = where(s, thread, is_visible, -INFINITY);
    auto top = reduce<Per::row>(s, Maximum{}) * scale;
    s = fast_exp2(s * scale - top);
    auto total = reduce_in_thread<Per::row>(s, Plus{});
    auto p = convert<BFloat16, PV::a>(s);

    // Each step starts the scores of the next keys, and the product of the last ones' weights.
    Fragment<float, PV::c> out = {};
    for (int key = first; key > 0; key -= side) {
        sync_threads(1 + group, consumers);
        mma<QK>(s, q, keys.wait(), thread, false);
        mma<PV>(out, p, values.wait(), thread);
        arrive_threads(2 - group, consumers);
        mma_wait<1>(s);
        keys.release();
        const auto new_top = elementwise(Maximum{}, top, reduce<Per::row>(s, Maximum{}) * scale);
        const auto shrink = fast_exp2(top - new_top);
        top = new_top;
        s = fast_exp2(s * scale - top);
        total = total * shrink + reduce_in_thread<Per::row>(s, Plus{});
        mma_wait<0>(out);
        values.release();
        out *= shrink;
        p = convert<BFloat16, PV::a>(s);
    }
    mma<PV>(out, p, values.wait(), thread);
    mma_wait<0>(out);
    if (group == 0) sync_threads(1, consumers);  // takes the turn that group 1 has offered
    out *= 1.0f / reduce<Per::row>(total, Plus{});
    store_fragment(t.out.at(head, first, 0), thread, out, q, 3);  // through Q's tile, on barrier 3
}

/// For contiguous tensors of shape (heads, tokens, 128). bench/attention.py calls it too.
extern "C" void attention(const BFloat16* q, const BFloat16* k, const BFloat16* v, BFloat16* out,
                          int heads, int tokens, cudaStream_t stream) {
    const int64_t shape[] = {heads, tokens, side}, strides[] = {int64_t(tokens) * side, side, 1};
    const Tensors tensors{make_tile_source<Tile>(q, shape, strides),
                          make_tile_source<Tile>(k, shape, strides),
                          make_tile_source<ValueTile>(v, shape, strides),
                          make_tile_target<Tile>(out, shape, strides)};
    succeed(cudaFuncSetAttribute(attend, cudaFuncAttributeMaxDynamicSharedMemorySize, Plan::bytes));
    attend<<<dim3(ceil_div(tokens, side), heads), consumers + 128, Plan::bytes, stream>>>(tensors);
    succeed(cudaGetLastError());
}

int main() { return check_attention(attention); }
