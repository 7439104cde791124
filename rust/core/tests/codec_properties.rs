//! Seeded properties of the JSON reader and writer, the framer, the decoders and the encoder.

#[allow(dead_code, reason = "the router has its own tests")]
mod checks;
mod inputs;
mod seeded;

use inputs::{bytes, damaged, message, text_frame, traffic, value};
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded::config(600))]

    #[test]
    fn the_reader_agrees_with_serde_json(valid in value(), broken in damaged(value())) {
        checks::json::reader_agrees_with_serde_json(valid.as_bytes());
        checks::json::reader_agrees_with_serde_json(&broken);
    }

    #[test]
    fn any_string_round_trips(bytes in bytes()) {
        checks::json::strings_round_trip(&bytes);
    }

    #[test]
    fn any_frame_round_trips(shape in any::<[u8; 2]>(), data in bytes()) {
        checks::encode::frames_round_trip(&[&shape[..], &data].concat());
    }

    #[test]
    fn the_tuned_decoder_takes_every_text_frame_in_its_layouts(frame in text_frame()) {
        prop_assert!(checks::wire::tuned_agrees_or_declines(frame.as_bytes()));
    }

    #[test]
    fn the_tuned_decoder_agrees_or_declines_on_damaged_frames(frame in damaged(text_frame())) {
        checks::wire::tuned_agrees_or_declines(&frame);
    }

    #[test]
    fn a_message_means_the_same_however_it_is_spelt(
        valid in message(), broken in damaged(message()),
    ) {
        checks::wire::spelling_does_not_matter(valid.as_bytes());
        checks::wire::spelling_does_not_matter(&broken);
    }
}

proptest! {
    #![proptest_config(seeded::config(100))]

    #[test]
    fn any_split_gives_the_same_result(
        data in traffic(), piece in 2..200_usize, limit in 150..900_usize,
    ) {
        for piece in [1, piece] {
            checks::wire::splits_agree(&data, piece, limit);
            checks::serve::requests_are_read(&data, piece, limit / 3);
            checks::wire::framer_finds_every_line(&data, piece, limit / 3);
        }
    }
}

/// Escapes are resolved one way while `\\` is rare and another once it is common, and a run of
/// backslashes may straddle two blocks.
#[test]
fn every_short_run_of_escapes_is_read_at_every_place_in_a_block() {
    for start in ["", r"\\", &"a".repeat(320)] {
        for (place, run) in (0..34).flat_map(|place| (0..10).map(move |run| (place, run))) {
            for next in ["n", "\"", "a", "u0041", r#"n\\t\""#] {
                let (before, run) = ("a".repeat(place), r"\".repeat(run));
                let string = format!("\"{start}{before}{run}{next}{}\"", "t".repeat(40));
                checks::json::reader_agrees_with_serde_json(string.as_bytes());
            }
        }
    }
}
