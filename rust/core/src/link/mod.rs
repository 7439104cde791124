//! One end of a byte stream over a broker.
