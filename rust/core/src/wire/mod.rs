//! Stream frames as bytes: line framing, two decoders and an encoder.

pub mod encode;
mod fields;
mod frame_reader;
mod framer;
pub mod general;
pub mod tuned;

pub use frame_reader::FrameReader;
pub use framer::{Framer, Line};
