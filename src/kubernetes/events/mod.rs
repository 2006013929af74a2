//! What the controllers have to say about an object, and its delivery as Events.

mod notice;
mod recorder;
mod subject;

pub use notice::{Notice, Reason};
pub use recorder::Recorder;
pub use subject::Subject;
