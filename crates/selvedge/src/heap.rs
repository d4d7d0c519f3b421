//! Gives freed memory back to the system after a burst.
//!
//! glibc returns only the top of its heap by itself. That keeps most of a burst for ever, yet under
//! steady traffic it returns and faults in the same pages many times a second.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(2);
/// A large heap takes longer to go through, and is then left alone for this many times as long.
const REST_FACTOR: u32 = 100;
/// What each thread may keep free at the top of its heap.
const KEPT_AT_TOP: libc::c_int = 2 << 20;
/// Larger blocks are mappings of their own, which go back as soon as they are freed.
const LARGE_BLOCK: libc::c_int = 1 << 20;

#[expect(unsafe_code, reason = "glibc's allocator has no other interface")]
pub fn trim_regularly() {
    // SAFETY: these take no pointers, and glibc locks its heap for them.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_AT_TOP);
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BLOCK);
    }
    tokio::spawn(async {
        let mut took = Duration::ZERO;
        loop {
            tokio::time::sleep(PERIOD.max(took * REST_FACTOR)).await;
            let start = Instant::now();
            // SAFETY: as above.
            unsafe { libc::malloc_trim(0) };
            took = start.elapsed();
        }
    });
}
