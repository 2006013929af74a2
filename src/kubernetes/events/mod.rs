//! What the controllers have to say about an object, and its delivery as Events.

mod notice;
mod recorder;
mod standing;
mod subject;
#[cfg(test)]
mod tests;

pub use notice::{Notice, Reason};
pub use recorder::{CAUSE, RESOLVED, Recorder};
pub use standing::StandingWarnings;
pub use subject::Subject;
