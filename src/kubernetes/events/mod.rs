//! What the controller has to say about a node, and its delivery as Events.

mod notice;
mod recorder;

pub use notice::{Notice, Reason};
pub use recorder::{Recorder, Subject};
