//! The life of one node: observe, decide, apply, wait.
//!
//! `state` says what to do next, and does no I/O. `run` does it.

mod apply;
mod run;
mod state;
#[cfg(test)]
mod tests;
mod write;

pub use run::run;
