// Stands in for the GPU code in a build with no Blackwell target, where nothing is packed for it.
#include "native/launch.hpp"
#include "text.hpp"

namespace tilewright::detail::gpu {
namespace {

[[noreturn]] void no_kernels() {
    fail<Error::Kind::runtime>(
        "w was packed for Blackwell: rebuild with TILEWRIGHT_ARCHS=100f or 120f");
}

}  // namespace

void pad_codes(const native::PadCodes&, const Queue&) { no_kernels(); }
void tile_scales(const native::TileScales&, const Queue&) { no_kernels(); }
void quantize_tiles(native::QuantizeTiles, const Queue&) { no_kernels(); }
void launch_native(const native::Plan&, const native::Launch&, const Queue&) { no_kernels(); }

}  // namespace tilewright::detail::gpu
