//! Seeded properties of kept replies.

mod seeded;
#[path = "checks/store.rs"]
mod store;

use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded::config(200))]

    #[test]
    fn readers_get_what_was_kept(script in vec(any::<u8>(), 0..900)) {
        store::readers_get_what_was_kept(&script);
    }

    #[test]
    fn followers_get_the_log_however_news_comes(script in vec(any::<u8>(), 0..300)) {
        store::redis::followers_get_the_log(&script);
    }

    #[test]
    fn a_runner_writes_the_log_whatever_redis_loses(script in vec(any::<u8>(), 0..300)) {
        store::redis::a_runner_writes_the_log(&script);
    }

    #[test]
    fn any_report_is_survived(input in vec(prop_oneof![0..4u8, any::<u8>()], 0..200)) {
        store::redis::any_report_is_survived(&input);
    }
}
