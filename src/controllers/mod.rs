//! The controllers. They know no cloud, and do not import each other.

pub mod node;
