//! Stream frames as bytes: line framing, two decoders and an encoder.
//!
//! A [`FrameReader`] gives each line to the [`fast_path`] decoder, which knows fixed layouts, and what that
//! declines to the [`general`] one.

mod chunk_fields;
mod chunk_parts;
pub mod encode;
mod envelope;
pub mod fast_path;
mod fields;
mod frame_reader;
mod framer;
pub mod general;
pub mod packed;
mod params;
mod requests;
pub mod rpc;
mod typos;

pub use envelope::Envelope;
pub use fields::Buffers;
pub use frame_reader::{FrameReader, Other};
pub use framer::{Framer, Line};
pub use requests::{Body, Request, RequestHandler, RequestReader};
pub use typos::Suspect;

/// What a peer with seqlane's extensions has agreed to. Such a peer takes any number of calls.
#[derive(Clone, Copy, Debug)]
pub struct Extensions {
    pub credit: bool,
    pub metadata: bool,
    pub packed: bool,
    /// The largest frame that the peer reads.
    pub max_frame_bytes: usize,
}
