//! A link under any losses, repeats, delays and outages, and under any packets.

#![no_main]

#[allow(dead_code, reason = "the link's own tests use the rest")]
#[path = "../../core/tests/checks/nats.rs"]
mod nats;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    nats::bytes_arrive_exactly(script);
    nats::any_packets_are_survived(script);
});
