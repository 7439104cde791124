//! From bytes to frames, and back.
//!
//! On a host, a [`FrameReader`] takes [`binary`] frames as [`runs`] of chunks. It gives each JSON line
//! to the [`fast_path`] decoder, which knows fixed layouts, and what that declines to the [`general`]
//! one. On a sidecar, a [`RequestReader`] reads the host's calls, and [`encode`] writes JSON frames.

pub mod binary;
mod chunk_fields;
mod chunk_parts;
pub mod encode;
mod envelope;
pub mod fast_path;
mod fields;
mod frame_reader;
mod framer;
pub mod general;
pub mod handshake;
mod params;
mod requests;
pub mod rpc;
pub mod runs;
pub mod trace;
mod typos;

pub use envelope::Envelope;
pub use fields::Buffers;
pub use frame_reader::{FrameReader, OtherLine};
pub use framer::{Framer, Line};
pub use handshake::Extensions;
pub use requests::{HostMessage, RequestBody, RequestReader};
pub use typos::Suspect;
