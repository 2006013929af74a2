//! Keeps a cache of one kind of object in step with the API server.

mod audit;
mod cache;
mod follower;

pub use cache::{Cache, is_older};
pub use follower::follow;
