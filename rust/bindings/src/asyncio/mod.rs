//! seqlane's share of an asyncio event loop: its one timer, and the waking of its readers.

mod alarm;
pub mod process;
mod scheduler;
pub mod thrown;
pub mod time;
mod turn;
mod waiter;

pub use scheduler::{Job, Scheduler};
pub use turn::Turn;
pub use waiter::Waiter;
