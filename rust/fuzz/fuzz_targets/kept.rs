//! Kept replies under any sequence of steps, and under whatever comes back from Redis.

#![no_main]

#[path = "../../core/tests/checks/kept.rs"]
mod kept;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0, script @ ..] => kept::readers_get_what_was_kept(script),
    [1, script @ ..] => kept::a_follower_gets_the_log(script),
    _ => kept::any_report_is_survived(input),
});
