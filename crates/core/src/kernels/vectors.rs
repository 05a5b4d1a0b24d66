//! The vector instructions that `pulp` lacks, for each instruction set.

use bytemuck::{Pod, cast, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use pulp::{Scalar128b, Simd};

/// Builds a vector from its lanes.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn by_lane<T: Pod, V: Pod>(lane: impl Fn(usize) -> T) -> V {
    let mut vector = [V::zeroed()];
    for (at, cell) in cast_slice_mut(&mut vector).iter_mut().enumerate() {
        *cell = lane(at);
    }
    vector[0]
}

#[cfg_attr(not(unoptimised), inline(always))]
pub(super) fn lane<T: Pod, V: Pod>(vectors: &[V], at: usize) -> T {
    cast_slice(vectors)[at]
}

/// The provided methods define each instruction, lane by lane.
pub(super) trait Vectors: Simd {
    /// Half the bytes of a vector.
    type Half: Pod;

    /// Whether the processor multiplies and adds in one instruction. Elsewhere that is a slow call.
    const HAS_FMA: bool = true;

    #[cfg_attr(not(unoptimised), inline(always))]
    fn widen_halves(self, halves: Self::Half) -> Self::f32s {
        by_lane(|at| lane::<f16, _>(&[halves], at).to_f32_const())
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn widen_brains(self, brains: Self::Half) -> Self::f32s {
        by_lane(|at| super::convert::widen_brain(lane::<bf16, _>(&[brains], at)))
    }

    /// # Safety
    /// An element for each lane of half a vector is readable.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn widen_few_brains(self, brains: *const bf16) -> Self::Half {
        // SAFETY: as the caller promises.
        by_lane(|at| super::convert::widen_brain(unsafe { brains.add(at).read() }))
    }

    /// Rounds to the nearest `float16`, or to an infinity.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn narrow_singles(self, singles: Self::f32s) -> Self::Half {
        by_lane(|at| f16::from_f32_const(lane(&[singles], at)))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn widen_singles(self, singles: Self::Half) -> Self::f64s {
        by_lane(|at| f64::from(lane::<f32, _>(&[singles], at)))
    }

    /// # Safety
    /// A byte for each lane is readable.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn widen_bytes(self, bytes: *const u8) -> Self::f32s {
        // SAFETY: as the caller promises.
        by_lane(|at| f32::from(unsafe { bytes.add(at).read() }))
    }

    /// The even lanes of a pair, and the odd ones.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn unzip_f32s(self, pair: [Self::f32s; 2]) -> [Self::f32s; 2] {
        [by_lane(|at| lane::<f32, _>(&pair, 2 * at)), by_lane(|at| lane::<f32, _>(&pair, 2 * at + 1))]
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn unzip_f64s(self, pair: [Self::f64s; 2]) -> [Self::f64s; 2] {
        [by_lane(|at| lane::<f64, _>(&pair, 2 * at)), by_lane(|at| lane::<f64, _>(&pair, 2 * at + 1))]
    }

    /// The word that each index names.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn permute(self, words: Self::u32s, indices: Self::u32s) -> Self::u32s {
        by_lane(|at| lane::<u32, _>(&[words], lane::<u32, _>(&[indices], at) as usize % Self::U32_LANES))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn shl_u32s(self, words: Self::u32s, by: u32) -> Self::u32s {
        self.wrapping_dyn_shl_u32s(words, self.splat_u32s(by))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn shr_u32s(self, words: Self::u32s, by: u32) -> Self::u32s {
        self.wrapping_dyn_shr_u32s(words, self.splat_u32s(by))
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn shl_u64s(self, words: Self::u64s, by: u32) -> Self::u64s {
        by_lane(|at| lane::<u64, _>(&[words], at) << by)
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn shr_u64s(self, words: Self::u64s, by: u32) -> Self::u64s {
        by_lane(|at| lane::<u64, _>(&[words], at) >> by)
    }

    /// Writes a vector, or half of one, past the cache.
    ///
    /// # Safety
    /// The target is writable and aligned to the value's size. `Writes::finish` follows before it is touched again.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn stream<V: Pod>(self, target: *mut V, value: V) {
        // SAFETY: as the caller promises. An instruction set has the stores for vectors as wide as its own.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            match size_of::<V>() {
                64 => return std::arch::x86_64::_mm512_stream_si512(target.cast(), cast(value)),
                32 => return std::arch::x86_64::_mm256_stream_si256(target.cast(), cast(value)),
                16 => return std::arch::x86_64::_mm_stream_si128(target.cast(), cast(value)),
                _ => {}
            }
            target.write(value);
        }
    }
}

impl Vectors for Scalar128b {
    type Half = u64;
    const HAS_FMA: bool = false;
}

/// Implements methods whose bodies are intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[cfg_attr(not(unoptimised), inline(always))]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` exists only where the processor has these instructions, as `Isa::all` makes sure.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use pulp::x86::{V3, V4};

    use super::{Vectors, by_lane, cast};

    impl Vectors for V4 {
        type Half = __m256i;

        intrinsics! {
            fn widen_halves(halves: __m256i) -> Self::f32s { cast(_mm512_cvtph_ps(halves)) }
            fn widen_brains(brains: __m256i) -> Self::f32s { cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(brains))) }
            fn narrow_singles(singles: Self::f32s) -> __m256i {
                _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles))
            }
            fn widen_singles(singles: __m256i) -> Self::f64s { cast(_mm512_cvtps_pd(cast(singles))) }
            fn unzip_f32s(pair: [Self::f32s; 2]) -> [Self::f32s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                let (even, odd) = (by_lane(|at| 2 * at as u32), by_lane(|at| 2 * at as u32 + 1));
                [cast(_mm512_permutex2var_ps(a, even, b)), cast(_mm512_permutex2var_ps(a, odd, b))]
            }
            fn unzip_f64s(pair: [Self::f64s; 2]) -> [Self::f64s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                let (even, odd) = (by_lane(|at| 2 * at as u64), by_lane(|at| 2 * at as u64 + 1));
                [cast(_mm512_permutex2var_pd(a, even, b)), cast(_mm512_permutex2var_pd(a, odd, b))]
            }
            fn permute(words: Self::u32s, indices: Self::u32s) -> Self::u32s {
                cast(_mm512_permutexvar_epi32(cast(indices), cast(words)))
            }
            fn shl_u64s(words: Self::u64s, by: u32) -> Self::u64s {
                cast(_mm512_sllv_epi64(cast(words), _mm512_set1_epi64(by.into())))
            }
            fn shr_u64s(words: Self::u64s, by: u32) -> Self::u64s {
                cast(_mm512_srlv_epi64(cast(words), _mm512_set1_epi64(by.into())))
            }
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn widen_bytes(self, bytes: *const u8) -> Self::f32s {
            // SAFETY: the caller promises 16 bytes, and `self` the instructions.
            cast(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(bytes.cast()))) })
        }
    }

    /// Swaps the two middle quarters of a vector, which AVX shuffles as two halves.
    const IN_ORDER: i32 = 0b11_01_10_00;

    impl Vectors for V3 {
        type Half = __m128i;

        intrinsics! {
            fn widen_halves(halves: __m128i) -> Self::f32s { cast(_mm256_cvtph_ps(halves)) }
            fn widen_brains(brains: __m128i) -> Self::f32s {
                // Each word takes two zero bytes and then its own two. The load does the broadcast.
                let order = by_lane(|at| 0x0100_8080 + 0x0202_0000 * at as u32);
                cast(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(brains), order))
            }
            fn narrow_singles(singles: Self::f32s) -> __m128i {
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(singles))
            }
            fn widen_singles(singles: __m128i) -> Self::f64s { cast(_mm256_cvtps_pd(cast(singles))) }
            fn unzip_f32s(pair: [Self::f32s; 2]) -> [Self::f32s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                let (even, odd) = (cast(_mm256_shuffle_ps::<0x88>(a, b)), cast(_mm256_shuffle_ps::<0xdd>(a, b)));
                [cast(_mm256_permute4x64_pd::<IN_ORDER>(even)), cast(_mm256_permute4x64_pd::<IN_ORDER>(odd))]
            }
            fn unzip_f64s(pair: [Self::f64s; 2]) -> [Self::f64s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                let (even, odd) = (_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b));
                [cast(_mm256_permute4x64_pd::<IN_ORDER>(even)), cast(_mm256_permute4x64_pd::<IN_ORDER>(odd))]
            }
            fn permute(words: Self::u32s, indices: Self::u32s) -> Self::u32s {
                cast(_mm256_permutevar8x32_epi32(cast(words), cast(indices)))
            }
            fn shl_u64s(words: Self::u64s, by: u32) -> Self::u64s {
                cast(_mm256_sllv_epi64(cast(words), _mm256_set1_epi64x(by.into())))
            }
            fn shr_u64s(words: Self::u64s, by: u32) -> Self::u64s {
                cast(_mm256_srlv_epi64(cast(words), _mm256_set1_epi64x(by.into())))
            }
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn widen_bytes(self, bytes: *const u8) -> Self::f32s {
            // SAFETY: the caller promises 8 bytes, and `self` the instructions.
            cast(unsafe { _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes.cast()))) })
        }

        #[cfg_attr(not(unoptimised), inline(always))]
        unsafe fn widen_few_brains(self, brains: *const half::bf16) -> __m128i {
            // SAFETY: the caller promises 8 bytes, and `self` the instructions.
            unsafe { _mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(brains.cast())) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use pulp::aarch64::Neon;

    use super::{Vectors, cast};

    impl Vectors for Neon {
        type Half = uint16x4_t;

        intrinsics! {
            fn widen_brains(brains: uint16x4_t) -> Self::f32s { cast(vshll_n_u16::<16>(brains)) }
            fn widen_halves(halves: uint16x4_t) -> Self::f32s {
                let wide: float32x4_t;
                asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) halves, options(pure, nomem, nostack));
                cast(wide)
            }
            fn narrow_singles(singles: Self::f32s) -> uint16x4_t {
                let (wide, halves): (float32x4_t, uint16x4_t);
                wide = cast(singles);
                asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) wide, options(pure, nomem, nostack));
                halves
            }
            fn widen_singles(singles: uint16x4_t) -> Self::f64s { cast(vcvt_f64_f32(cast(singles))) }
            fn unzip_f32s(pair: [Self::f32s; 2]) -> [Self::f32s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                [cast(vuzp1q_f32(a, b)), cast(vuzp2q_f32(a, b))]
            }
            fn unzip_f64s(pair: [Self::f64s; 2]) -> [Self::f64s; 2] {
                let (a, b) = (cast(pair[0]), cast(pair[1]));
                [cast(vuzp1q_f64(a, b)), cast(vuzp2q_f64(a, b))]
            }
            fn permute(words: Self::u32s, indices: Self::u32s) -> Self::u32s {
                let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), cast(indices), 0x0404_0404);
                cast(vqtbl1q_u8(cast(words), cast(bytes)))
            }
        }
    }
}
