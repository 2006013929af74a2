/// Whether this replica may still write.
pub trait Leadership: Send + Sync {
    /// Ask this after every wait, just before a write leaves.
    fn holds(&self) -> bool;
}
