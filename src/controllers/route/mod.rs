//! Cloud routes to pods, under `--manage-routes`.
//!
//! Each pass takes a `view` of the nodes, has the provider survey the cloud, lets the `rules` make a plan
//! of the two, carries that out, and reports the outcome on each Node.

mod apply;
mod condition;
mod controller;
mod metrics;
mod preview;
mod reporter;
mod rules;
mod view;

pub use controller::RouteController;
pub use preview::{Preview, preview};
pub use view::Scope;
