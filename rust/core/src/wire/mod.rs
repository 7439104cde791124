//! From bytes to routed frames: line framing, then the tuned decoder, then the general one.

mod fields;
mod framer;
pub mod general;
mod inlet;
pub mod tuned;
mod unescape;

pub use inlet::Inlet;
pub use unescape::Scratch;

/// Buffers that outgrow this are freed after use, so one huge frame leaves nothing behind.
const RETAINED_BYTES: usize = 1 << 20;
