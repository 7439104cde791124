//! The event parser, the writer and the dialects' rules, on any body.

#![no_main]

#[allow(dead_code, reason = "the property tests use the rest")]
#[path = "../../core/tests/checks/events.rs"]
mod events;

libfuzzer_sys::fuzz_target!(|data: &[u8]| events::all_hold(data));
