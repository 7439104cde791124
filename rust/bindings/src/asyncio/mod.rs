//! seqlane's share of an asyncio event loop: its one timer, and the waking of its readers.

mod alarm;
pub mod process;
mod scheduler;
mod stride;
pub mod thrown;
pub mod time;
mod waiter;

pub use scheduler::{Job, Scheduler};
pub use stride::ClockStride;
pub use waiter::Waiter;
