//! A copy whose stores go past the caches, so that the target is not first read from memory only to be overwritten.
//!
//! `memcpy` does that only for one huge copy. A batch is many small ones: it is cut up by rows, and among threads.

/// Shorter copies would leave most of their bytes to the unaligned ends.
#[cfg(target_arch = "x86_64")]
const LENGTH_MIN: usize = 1024;

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    if length >= LENGTH_MIN && is_x86_feature_detected!("avx2") {
        // SAFETY: the caller's promise, and the processor has AVX2.
        return unsafe { copy_with_avx2(from, to, length) };
    }
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from, to, length) }
}

/// # Safety
/// As for [`copy`], and `length` must be at least [`LENGTH_MIN`].
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn copy_with_avx2(from: *const u8, to: *mut u8, length: usize) {
    use std::arch::x86_64::{_mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};
    const LINE: usize = 64;

    let start = to.addr().wrapping_neg() % LINE;
    let end = length - (length - start) % LINE;
    // SAFETY: all offsets are below `length`, and those of the streaming stores are aligned in the target. The fence
    // orders those stores before whatever tells another thread or process that the bytes are there.
    unsafe {
        std::ptr::copy_nonoverlapping(from, to, start);
        std::ptr::copy_nonoverlapping(from.add(end), to.add(end), length - end);
        for line in (start..end).step_by(LINE) {
            for offset in [line, line + LINE / 2] {
                _mm256_stream_si256(to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast()));
            }
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_alignment_and_length_is_copied_and_nothing_else() {
        let source: Vec<u8> = (0..1300).map(|index| (index % 251 + 1) as u8).collect();
        for start in 0..64 {
            for length in (1000..1160).chain([0, 1]) {
                let (mut target, from) = (vec![0; 1300], &source[start % 7..][..length]);
                // SAFETY: both are slices of that length.
                unsafe { super::copy(from.as_ptr(), target[start..][..length].as_mut_ptr(), length) };
                assert_eq!(target, [&vec![0; start], from, &vec![0; 1300 - start - length]].concat());
            }
        }
    }
}
