use std::error::Error;

/// Why a provider could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The configuration is wrong, in each of these ways. Fatal at start.
    #[error("{}", .0.join("\n"))]
    Invalid(Vec<String>),
    /// Something outside the process did not answer. Building is tried again.
    #[error("{0}")]
    Unavailable(String),
}

impl SetupError {
    /// One problem with the configuration.
    pub fn invalid(problem: impl Into<String>) -> Self {
        Self::Invalid(vec![problem.into()])
    }
}

/// Why a provider's credentials or settings do not work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// There are no credentials here. `doctor` skips the cloud, since it may be running on a laptop.
    #[error("{0}")]
    NoCredentials(String),
    /// The cloud answered, and refused the credentials or a setting. A replica with these is not ready.
    #[error("{0}")]
    Refused(String),
    /// The cloud did not answer, or it is not known whether it refused them.
    #[error("{0}")]
    Failed(String),
}

/// An error and its causes on one line. HTTP clients keep the useful part at the bottom.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
