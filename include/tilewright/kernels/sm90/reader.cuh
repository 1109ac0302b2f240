// A consumer's way through the rings of Hopper's kernel. Each instruction of a mainloop lengthens
// its step, even a uniform one. So places are held as addresses, and what never changes goes
// through a shuffle, which keeps ptxas from working it out again in every step.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/sm90/cta.cuh"

namespace tilewright::detail::sm90 {

/// A place in a ring: the address of its stage's barriers, and the parity of its phase.
class StagePlace {
public:
    TILEWRIGHT_DEVICE StagePlace(const StageRing& ring, int stages)
        : first_(warp_uniform(ring.full(0).address)),
          end_(warp_uniform(ring.full(stages).address)),
          barriers_(first_) {}

    template <Feature feature = Feature::mbarrier_try_wait>
    TILEWRIGHT_DEVICE void wait() const {
        StageRing(barriers_, 1).wait<feature>({0, phase_});
    }
    TILEWRIGHT_DEVICE Mbarrier empty() const { return StageRing(barriers_, 1).empty(0); }

    TILEWRIGHT_DEVICE void advance(bool wanted) {
        barriers_ += wanted ? StageRing::bytes_per_stage : 0;
        if (barriers_ == end_) barriers_ = first_, phase_ ^= 1;
    }

    /// A number that is `start` for the first stage and grows by `pitch` for each further one is
    /// `at<pitch>(origin<pitch>(start))`. Of that, only one multiply-add depends on the place.
    template <int pitch>
    TILEWRIGHT_DEVICE uint32_t origin(uint32_t start) const {
        static_assert(pitch % StageRing::bytes_per_stage == 0);
        return start - first_ * (pitch / StageRing::bytes_per_stage);
    }
    template <int pitch>
    TILEWRIGHT_DEVICE uint32_t at(uint32_t origin) const {
        return origin + barriers_ * (pitch / StageRing::bytes_per_stage);
    }
    template <class T, int pitch>
    TILEWRIGHT_DEVICE const T* data(uint32_t start) const {
        return reinterpret_cast<const T*>(shared + at<pitch>(origin<pitch>(start)));
    }

private:
    uint32_t first_, end_, barriers_, phase_ = 0;
};

/// A consumer's place in both rings.
template <class K>
class Reader {
public:
    /// `weights` and `x_descriptor` will point so many bytes into their stages.
    TILEWRIGHT_DEVICE explicit Reader(const Params& p, int own_weights = 0, int own_x = 0)
        : p_(&p), weights_(Rings<K>(p).weights, p.stages), x_(Rings<K>(p).x, K::x_stages) {
        const uint32_t base = shared_address(shared);
        const uint64_t x = matrix_descriptor<K::x_boxes>(base + K::x_at + own_x);
        x_high_ = x >> 32;
        x_origin_ = warp_uniform(x_.origin<x_pitch>(uint32_t(x)));
        const uint32_t weights = base + K::weights_at + own_weights;
        weights_origin_ = warp_uniform(weights_.origin<weights_pitch>(
            K::has_x_as_a ? uint32_t(uint64_t(matrix_descriptor<K::x_boxes>(weights))) : weights));
        if constexpr (K::can_pair) partner_ = warp_uniform(K::cta_rank(p) ^ 1);
    }

    TILEWRIGHT_DEVICE uint32_t thread() const { return hides_thread ? thread_ : threadIdx.x; }

    TILEWRIGHT_DEVICE void wait_for_weights() const { weights_.wait(); }
    TILEWRIGHT_DEVICE void wait_for_x() const { x_.wait(); }
    TILEWRIGHT_DEVICE void wait() const {
        wait_for_weights();
        wait_for_x();
    }

    /// At the next stage if there is one, and else at this one again, which spares a branch.
    TILEWRIGHT_DEVICE Reader ahead(bool exists) const {
        Reader next = *this;
        next.previous_weights_ = weights_;
        next.previous_x_ = x_;
        next.weights_.advance(exists);
        next.x_.advance(exists);
        return next;
    }

    /// Frees this stage, which no wgmma may still read, and goes on to the next.
    TILEWRIGHT_DEVICE void leave() {
        __syncwarp();
        *this = ahead(true);
        release_previous();
    }

    /// Frees the stage before this one, if `wanted`. Both CTAs of a pair write to this one's x.
    TILEWRIGHT_DEVICE void release_previous(bool wanted = true) const {
        // No && here: a branch among the wgmmas makes ptxas serialize them.
        const bool arrives = wanted & (thread() % 32 == 0);
        if (arrives) {
            previous_weights_.empty().arrive();
            previous_x_.empty().arrive();
        }
        if (arrives & K::is_paired(*p_)) arrive_at(previous_x_.empty(), partner_);
    }

    TILEWRIGHT_DEVICE uint64_t x_descriptor() const {
        return uint64_t(x_high_) << 32 | x_.at<x_pitch>(x_origin_);
    }
    /// Where x is A, this takes the place of `weights`. They are laid out as x is.
    TILEWRIGHT_DEVICE uint64_t weights_descriptor() const {
        return uint64_t(x_high_) << 32 | weights_.at<weights_pitch>(weights_origin_);
    }
    TILEWRIGHT_DEVICE const uint8_t* weights() const {
        return shared_pointer<uint8_t>(weights_.at<weights_pitch>(weights_origin_));
    }

    TILEWRIGHT_DEVICE const float* x_scales() const {
        return x_.data<float, K::x_scale_bytes>(K::x_scales_at);
    }
    TILEWRIGHT_DEVICE const float* weight_scales() const {
        return weights_.data<float, K::weight_scale_bytes>(p_->shared.weight_scales);
    }

private:
    static constexpr bool hides_thread = K::tile.hides_thread();
    static constexpr int x_pitch = K::x_bytes / 16;  ///< as descriptors count
    static constexpr int weights_pitch = K::weight_bytes / (K::has_x_as_a ? 16 : 1);

    const Params* p_;
    StagePlace weights_, x_, previous_weights_ = weights_, previous_x_ = x_;
    uint32_t weights_origin_, x_origin_, x_high_, partner_ = 0;
    uint32_t thread_ = hides_thread ? opaque(threadIdx.x) : 0;
};

}  // namespace tilewright::detail::sm90
