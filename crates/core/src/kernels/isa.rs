//! The instruction set, chosen when the program runs.

use std::sync::LazyLock;

use pulp::Arch;

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy)]
pub struct Isa(Arch);

impl Isa {
    /// The widest one.
    pub fn best() -> Self {
        static BEST: LazyLock<Arch> = LazyLock::new(Arch::new);
        Self(*BEST)
    }

    /// Every one, so that tests cover each path that the machine can run.
    #[cfg(test)]
    pub fn all() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let wide = [pulp::x86::V3::try_new().map(Arch::V3), pulp::x86::V4::try_new().map(Arch::V4)];
        #[cfg(not(target_arch = "x86_64"))]
        let wide = [Some(Arch::new())];
        wide.into_iter().flatten().chain([Arch::Scalar]).map(Self).collect()
    }

    /// Runs a copy of `kernel` compiled for this instruction set. Only code inlined into it gains, so the closure
    /// and all that it calls must be `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.dispatch(kernel)
    }
}
