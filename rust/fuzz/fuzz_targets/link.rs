//! A link under any losses, repeats, delays and outages, and under any packets.

#![no_main]

#[allow(dead_code, reason = "the link's own tests use the rest")]
#[path = "../../core/tests/checks/link.rs"]
mod link;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    link::bytes_arrive_exactly(script);
    link::any_packets_are_survived(script);
});
