//! Binary runs: seeded properties, and what a host makes of particular frames.

#[allow(dead_code, reason = "other tests use the rest")]
mod checks;
mod seeded;

use proptest::prelude::*;
use seqlane_core::wire::runs::RunWriter;
use seqlane_core::wire::{FrameReader, binary};
use seqlane_core::{Interruption, Kind, Limits, Router, Time};

fn script() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..400)
}

proptest! {
    #![proptest_config(seeded::config(256))]

    #[test]
    fn runs_give_the_streams_that_plain_frames_give(script in script()) {
        checks::runs::runs_are_as_plain_frames(&script);
    }

    #[test]
    fn a_damaged_frame_gives_no_wrong_text(script in script()) {
        checks::runs::damage_gives_no_wrong_text(&script);
    }

    #[test]
    fn yielded_chunks_arrive_through_credit_and_partial_writes(script in script()) {
        checks::runs::yielded_chunks_arrive(&script);
    }

    #[test]
    fn any_frame_is_survived(data in script()) {
        checks::runs::any_frame_is_survived(&data);
    }
}

/// The texts that stream 0 gets from these reads, and why the connection was lost, if it was.
fn fed(reads: &[&[u8]], max_frame_bytes: usize) -> (Vec<String>, Option<Interruption>) {
    let mut router = Router::new(Limits { max_frame_bytes, ..checks::roomy_limits() });
    checks::open_accepted(&mut router, 0, "a");
    let mut frames = FrameReader::default();
    frames.accept_runs();
    reads.iter().for_each(|data| frames.feed(data, &mut router, Time::ZERO, |_, _| ()));
    let texts = std::iter::from_fn(|| router.pop(0, |chunk| chunk.text.into_owned())).collect();
    (texts, router.loss().cloned())
}

/// A frame with one run of stream 0, laid out by hand as docs/protocol.md says.
fn frame(text: &[u8], seq: u64, kind: u16, lengths: &[u32]) -> Vec<u8> {
    let mut index = [0_u64.to_le_bytes(), seq.to_le_bytes()].concat();
    index.extend([kind, lengths.len() as u16].map(u16::to_le_bytes).concat());
    index.extend(lengths.iter().flat_map(|length| length.to_le_bytes()));
    [&binary::header([text], &index)[..], text, &index].concat()
}

#[test]
fn a_frame_is_read_when_it_is_split_at_any_byte() {
    let data =
        [b"a banner\n", &frame("Hi\né".as_bytes(), 1, 0, &[3, 0, 2])[..], b"more\n"].concat();
    for at in 0..=data.len() {
        let (first, second) = data.split_at(at);
        assert_eq!(fed(&[first, second], 100), (["Hi\n", "", "é"].map(String::from).into(), None));
    }
}

#[test]
fn the_writer_lays_a_frame_out_as_documented() {
    assert_eq!(RunWriter::frame_of((0, 7, Kind::Reasoning), b"Hm"), frame(b"Hm", 7, 1, &[2]));
}

#[test]
fn any_flipped_bit_ends_the_connection_and_gives_no_text() {
    let whole = frame(b"Hi there", 1, 0, &[2, 6]);
    for bit in 0..8 * whole.len() {
        let mut data = whole.clone();
        data[bit / 8] ^= 1 << (bit % 8);
        let (texts, loss) = fed(&[&data, &whole], 100);
        assert!(texts.is_empty() && loss.is_some(), "bit {bit}");
    }
}

#[test]
fn an_invalid_run_behind_a_right_checksum_ends_the_connection() {
    for data in [
        frame("é".as_bytes(), 1, 0, &[1, 1]),
        frame(b"\xED\xA0\xBD", 1, 0, &[3]),
        frame(b"ab", 1, 0, &[3]),
        frame(b"ab", 0, 0, &[2]),
        frame(b"ab", i64::MAX as u64, 0, &[1, 1]),
        frame(b"ab", 1, 2, &[2]),
        frame(b"", 1, 0, &[]),
    ] {
        let (texts, loss) = fed(&[&data], 100);
        assert!(texts.is_empty() && loss.unwrap().to_string().contains("damaged binary frame"));
    }
}

#[test]
fn a_frame_over_the_limit_is_refused_by_its_header() {
    let data = frame(&[b'x'; 100], 1, 0, &[100]);
    assert_eq!(fed(&[&data], data.len()).1, None);
    let max_frame_bytes = data.len() - 1;
    let loss = fed(&[&data[..binary::HEADER_BYTES]], max_frame_bytes).1;
    assert_eq!(loss, Some(Interruption::FrameTooLarge { max_frame_bytes }));
}
