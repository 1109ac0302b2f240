// The host side of the tile library, as the manual shows it. Compiling it is the test.
#include <tilewright/atom/descriptor.hpp>
#include <tilewright/format/scale_layout.hpp>
#include <tilewright/layout/algebra.hpp>
#include <tilewright/tile.hpp>

namespace literals_alone {
using namespace tilewright::literals;
static_assert(size("(4,8):(8,1)"_layout) == 32);
}  // namespace literals_alone

using namespace tilewright;

// docs/layouts.md and docs/cute.md
constexpr Layout matrix({4, 8}, {8, 1});
constexpr Tiler tiler{2, Tiler::skip()};
static_assert(matrix == row_major({4, 8}) && matrix == ordered_layout({4, 8}, {1, 0}));
static_assert(make_layout(matrix.mode(0), matrix.mode(1)) == flatten(matrix));
static_assert(cosize(matrix) == 32 && rank(matrix) == 2 && at<matrix>(2, 3) == 19);
constexpr Slice row = slice(matrix, {1, Tuple::all()});
static_assert(row.offset == 8 && size(row.layout) == 8);
static_assert(coalesce(column_major({4, 8})) == filter("(32,2):(1,0)"_layout));
static_assert(coalesce(matrix, {1, 1}) == composition(matrix, "<4,_>"_tiler));
static_assert(complement(Layout(4, 1), 8) == Layout(2, 4));
static_assert(right_inverse(matrix) == left_inverse(matrix));
static_assert(rank(logical_divide(matrix, tiler)) == 2 && rank(zipped_divide(matrix, {2, 4})) == 2);
static_assert(rank(tiled_divide(matrix, {2, 4})) == 3 && rank(flat_divide(matrix, {2, 4})) == 4);
static_assert(size(logical_product(matrix, 2)) == size(zipped_product(matrix, 2)));
static_assert(size(tiled_product(matrix, 2)) == size(tile_to_shape(matrix, {8, 8})));
static_assert(size(blocked_product(matrix, matrix)) == size(raked_product(matrix, matrix)));
static_assert(downcast(upcast(matrix, 2), 2) == matrix && max_common_vector(matrix, matrix) == 32);
static_assert(Swizzle(3, 4, 3)(128) == 144);

constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 64});
static_assert(tile.bytes() == 8192 && tile.alignment() == 1024 && byte_at<tile>(1, 0) == 144);
static_assert(SwizzleMode::none < SwizzleMode::bytes32 &&
              SwizzleMode::bytes32 < SwizzleMode::bytes64);

struct Pairs {
    static constexpr Layout inner{2, 1};
};
constexpr int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
constexpr TileView<const int, Strided, Pairs> view{numbers, {2, 4}, {2, 4}};
static_assert(view(1, 2) == 6 && !view.tile<2, 3>(0, 1).contains(0, 1));

constexpr Partition held = make_partition(row_major({4, 8}), row_major({1, 2}), 4, 16);
static_assert(row_column_at<held>(9, 1) == RowColumn{.row = 1, .column = 3});

// docs/scales.md
constexpr bool scales_come_back() {
    uint8_t plain[] = {1, 2}, blocked[scale_128x4_bytes(2, 1)] = {}, again[2] = {};
    to_128x4({plain, {2, 1}, {1, 1}}, blocked);
    from_128x4(blocked, {again, {2, 1}, {1, 1}});
    return again[1] == 2 && scale_128x4_view(blocked, 2, 1)(1, 0) == 2;
}
static_assert(scales_come_back() && scale_128x4_layout(128, 64, 16, 1)(1, 0, 0) == 16);

// docs/atoms.md and docs/writing-a-kernel.md
constexpr MmaAtom atom = "sm100_mxf4nvf4_1cta_m128n256k64_e2m1"_mma;
static_assert(mma_atom("sm100_mxf4nvf4_1cta_m128n128k64_e2m1") == atom.with_n(128));
static_assert(size(atom.a_layout()) == 16 * size(atom.a_scale_layout()));
static_assert(instruction_descriptor(atom) != 0 && accumulator_addresses(atom)(1, 0) == 1 << 16);
constexpr CopyAtom ldmatrix = "ldmatrix_x4_trans"_copy;
static_assert(ldmatrix.words() == 4 && ldmatrix.feature() == Feature::ldmatrix);
constexpr MatrixDescriptor<Major::k> descriptor = matrix_descriptor<tile>(1024);
static_assert(advance_descriptor<tile>(descriptor, 0, 16) == descriptor + 2);

// docs/fragments.md
static_assert(sizeof(BFloat16) == 2 && sizeof(Float16) == 2 && sizeof(Float4E2M1) == 1);
static_assert(sizeof(Float8E4M3::code) == 1 &&
              sizeof(NarrowFloat<DType::e5m2>) == sizeof(Float8E5M2));

// docs/targets.md
constexpr Target hopper{90, Suffix::a};
static_assert(hopper.has(Feature::wgmma) && hopper.runs_on(Target::of_device(9, 0)));
static_assert(!toolkit_supports(Feature::wgmma) && !TILEWRIGHT_TOOLKIT_SUPPORTS(wgmma));
static_assert(!enabled<Feature::wgmma> && !TILEWRIGHT_ENABLED(wgmma));
