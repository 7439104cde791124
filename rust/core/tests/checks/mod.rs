//! Properties that hold for any bytes at all. The property tests and the fuzz targets share them.

pub mod encode;
pub mod flow;
pub mod host;
pub mod json;
pub mod router;
pub mod runs;
pub mod serve;
pub mod wire;

use std::time::Duration;

use seqlane_core::{IdChoice, Key, Limits, Router, Time, Timing};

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

/// Opens a stream with this very id, on a loop whose clock starts at 0.
pub fn open(router: &mut Router, key: Key, id: &str, timing: Timing) {
    router.open(key, IdChoice::Exact(id), timing, Time::ZERO).unwrap();
}

/// The same, for a stream that is accepted at once.
pub fn open_accepted(router: &mut Router, key: Key, id: &str) {
    open(router, key, id, Timing::default());
    router.accept(key, Time::ZERO);
}
