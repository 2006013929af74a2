//! Routes to pods, in a VPC's route tables, and the source/destination check that must be off for them.

mod calls;
mod survey;
mod tables;
mod writer;

pub use tables::Tables;
