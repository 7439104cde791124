//! From bytes to routed frames: line framing, then the tuned decoder, then the general one.

mod fields;
mod frame_reader;
mod framer;
pub mod general;
pub mod tuned;
mod unescape;

pub use frame_reader::FrameReader;
pub use unescape::Scratch;

/// Buffers that outgrow this are freed after use, so one huge frame leaves nothing behind.
const RETAINED_BYTES: usize = 1 << 20;
