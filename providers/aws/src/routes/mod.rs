//! Routes to pods, in a VPC's route tables, and the source/destination check that must be off for them.

mod calls;
mod survey;
mod tables;

pub use tables::Tables;
