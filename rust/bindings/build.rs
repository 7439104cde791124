//! Lets the crate ask whether it is being built for a Python without a GIL.

fn main() {
    pyo3_build_config::use_pyo3_cfgs();
}
