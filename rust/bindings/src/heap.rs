//! Keeps glibc from giving its heap back between one read of a flood and the next.
//!
//! glibc trims the heap whenever twice its mmap threshold is free at the top, and raises that
//! threshold to the largest mapped block freed so far. A flood's buffers and strings sit just at
//! that edge, and are then faulted in afresh each time. Freeing one larger block moves the edge,
//! exactly as any 2 MiB object would. The block is never touched; other allocators take no notice.

use std::hint::black_box;
use std::sync::Once;

const FLOOD_BYTES: usize = 64 << 10;

pub fn make_room_for(input: &[u8]) {
    static ONCE: Once = Once::new();
    if input.len() >= FLOOD_BYTES {
        ONCE.call_once(|| drop(black_box(Vec::<u8>::with_capacity(2 << 20))));
    }
}
