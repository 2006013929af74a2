//! Routes to pods, as extra routes of one router, and the allowed address pairs that go with them.

mod objects;
mod router;
mod survey;
mod writes;

pub use router::Router;
