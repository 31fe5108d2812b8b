//! Loading memory into the cache ahead of its use.

/// Starts loading the cache line at an address, without waiting for it. No safe code does that, and
/// a read in its place holds the processor up.
#[inline(always)]
#[allow(unsafe_code)]
pub fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch has no effect that a program can see, whatever the address. Every
        // x86-64 has it.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(_address.cast()) };
    }
}
