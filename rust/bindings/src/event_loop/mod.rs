//! seqlane's share of an asyncio event loop: its one timer, and the waking of its readers.

mod alarm;
mod scheduler;
mod turn;
mod waiter;

pub use scheduler::{Job, Scheduler};
pub use turn::Turn;
pub use waiter::Waiter;
