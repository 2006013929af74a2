//! Cloud routes to pods, under `--manage-routes`.
//!
//! Each pass takes a `view` of the nodes, has the provider survey the cloud, lets the `rules` make a plan
//! of the two, and hands its changes to `apply`. The `reporter` tells the outcome on each Node as it comes.

mod apply;
mod change;
mod condition;
mod controller;
mod metrics;
mod preview;
mod reporter;
mod rules;
mod view;

pub use controller::RouteController;
pub use preview::{RoutePreview, preview};
pub use view::Scope;
