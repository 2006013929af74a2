/// Whether this replica may still write.
pub trait Leadership: Send + Sync {
    /// Whether this replica still leads. Ask after every wait, just before a write leaves.
    fn holds(&self) -> bool;
}
