use ccm_provider::Leadership;

/// A replica that leads, or does not, for good.
#[derive(Clone, Copy, Debug)]
pub struct Leads(pub bool);

impl Leadership for Leads {
    fn holds(&self) -> bool {
        self.0
    }
}
