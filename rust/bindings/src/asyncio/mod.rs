//! Integration with an asyncio event loop: seqlane's one timer on it, and the waking of readers.

mod alarm;
pub mod process;
mod scheduler;
mod slice;
mod stride;
pub mod thrown;
pub mod time;
mod waiter;

pub use scheduler::{Job, Scheduler, empty_context, with_empty_context};
pub use slice::TimeSlice;
pub use stride::ClockStride;
pub use waiter::Waiter;
