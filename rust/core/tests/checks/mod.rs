//! Properties that hold for any bytes at all. The property tests and the fuzz targets share them.

pub mod encode;
pub mod flow;
pub mod json;
pub mod router;
pub mod wire;

use std::time::Duration;

use seqlane_core::Limits;

pub fn roomy_limits() -> Limits {
    Limits {
        window: 256,
        max_stream_bytes: 128 << 20,
        max_queued_chunks: None,
        max_total_bytes: 512 << 20,
        max_frame_bytes: 8 << 20,
        max_streams: 1024,
        gap_timeout: Some(Duration::from_secs(1)),
        idle_timeout: Some(Duration::from_secs(300)),
    }
}
