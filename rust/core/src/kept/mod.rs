//! Replies that outlive their readers.
