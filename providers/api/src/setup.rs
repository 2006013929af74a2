use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use crate::SetupError;

const LARGEST_FILE: u64 = 1 << 20;

/// A provider's way to its flags, files and environment.
///
/// It remembers each file that was asked for, found or not. The manager builds the provider again
/// when one changes, which is how credentials rotate without a restart.
// The methods that are hidden from the docs are for the manager, which is another crate. They are not promised.
#[derive(Clone, Default)]
pub struct Setup {
    cloud_config: Option<PathBuf>,
    user_agents: Vec<String>,
    load_balancer_cluster: Option<String>,
    adopts_load_balancers: bool,
    manages_routes: bool,
    environment: BTreeMap<OsString, OsString>,
    files: BTreeMap<PathBuf, Option<String>>,
    warnings: Vec<String>,
    has_no_routes: bool,
    needs_no_check: bool,
    /// The keys that the files set, by their names in lower case.
    keys: BTreeMap<String, (String, KeyKind)>,
}

/// What a key in a provider's files is to that provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyKind {
    /// A key that a running controller never loses.
    Setting,
    /// A key that says who logs in, and how. It may go if another credential comes.
    Credential,
    /// A key that is not read with these flags and settings, and so may go.
    Unused,
}

impl Setup {
    /// A setup with this `--cloud-config`, and an empty environment.
    pub fn new(cloud_config: Option<PathBuf>) -> Self {
        Self { cloud_config, ..Self::default() }
    }

    /// Adds environment variables.
    #[must_use]
    pub fn with_environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Sets the values of `--user-agent`.
    #[must_use]
    pub fn with_user_agents(mut self, user_agents: Vec<String>) -> Self {
        self.user_agents = user_agents;
        self
    }

    /// Switches load balancers on, for the cluster with this `--cluster-name`.
    #[must_use]
    pub fn with_load_balancers(mut self, cluster_name: Option<String>) -> Self {
        self.load_balancer_cluster = cluster_name;
        self
    }

    /// The cluster's name, if load balancers are on. Otherwise their settings must not be read, so that
    /// no mistake in them stops the node controller.
    pub fn load_balancer_cluster(&self) -> Option<&str> {
        self.load_balancer_cluster.as_deref()
    }

    /// Sets `--adopt-load-balancers`.
    #[must_use]
    pub fn with_adoption(mut self, adopts_load_balancers: bool) -> Self {
        self.adopts_load_balancers = adopts_load_balancers;
        self
    }

    /// Whether a Service may take the load balancer that was made for an earlier Service of its name.
    pub fn adopts_load_balancers(&self) -> bool {
        self.adopts_load_balancers
    }

    /// Switches routes on or off.
    #[must_use]
    pub fn with_routes(mut self, manages_routes: bool) -> Self {
        self.manages_routes = manages_routes;
        self
    }

    /// Whether routes are on. Otherwise no mistake in their settings may stop the node controller.
    pub fn manages_routes(&self) -> bool {
        self.manages_routes
    }

    /// The path given as `--cloud-config`.
    pub fn cloud_config(&self) -> Option<PathBuf> {
        self.cloud_config.clone()
    }

    /// The values of `--user-agent`.
    pub fn user_agents(&self) -> &[String] {
        &self.user_agents
    }

    /// An environment variable, unless it is unset or empty.
    pub fn env(&self, name: &str) -> Option<String> {
        let value = self.environment.get(&OsString::from(name))?.to_str()?;
        if value.is_empty() { None } else { Some(value.to_owned()) }
    }

    /// A UTF-8 file of at most 1 MiB, without its byte-order mark.
    pub fn read(&mut self, path: &Path) -> Result<String, SetupError> {
        self.read_if_present(path)?
            .ok_or_else(|| SetupError::invalid(format!("{}: no such file", path.display())))
    }

    /// Like [`read`](Self::read), for a file that need not exist.
    pub fn read_if_present(&mut self, path: &Path) -> Result<Option<String>, SetupError> {
        let text = read_text(path);
        self.files.insert(path.to_owned(), text.as_ref().ok().cloned());
        match text {
            Ok(text) => Ok(Some(text)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(SetupError::invalid(format!("{}: {error}", path.display()))),
        }
    }

    /// Notes something that is probably a mistake, but does not stop the provider.
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// What [`warn`](Self::warn) was given.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Notes that the Go controller makes no cloud routes with this configuration either, so that
    /// flags which would ask for them do no harm.
    pub fn declare_no_routes(&mut self) {
        self.has_no_routes = true;
    }

    /// Whether [`declare_no_routes`](Self::declare_no_routes) was called.
    #[doc(hidden)]
    pub fn has_no_routes(&self) -> bool {
        self.has_no_routes
    }

    /// Notes that the files describe the cloud itself, so that a change is used without being checked.
    pub fn declare_needs_no_check(&mut self) {
        self.needs_no_check = true;
    }

    /// Whether [`declare_needs_no_check`](Self::declare_needs_no_check) was called.
    #[doc(hidden)]
    pub fn needs_no_check(&self) -> bool {
        self.needs_no_check
    }

    /// Notes that the files give this key a value. Its name is shown, and its case does not count.
    pub fn declare_key(&mut self, name: impl Into<String>, kind: KeyKind) {
        let name = name.into();
        self.keys.insert(name.to_lowercase(), (name, kind));
    }

    /// The keys that an earlier setup used and this one lacks. A file that is cut short only loses keys, so
    /// credentials may be lost where others are gained.
    #[doc(hidden)]
    pub fn lost_since<'a>(&self, earlier: &'a Self) -> Vec<&'a str> {
        let mut credentials = self.keys.iter().filter(|(_, (_, kind))| *kind == KeyKind::Credential);
        let has_other_credentials = credentials.any(|(key, _)| !earlier.keys.contains_key(key));
        let mut lost = Vec::new();
        for (key, (name, kind)) in &earlier.keys {
            let may_go = match kind {
                KeyKind::Setting => false,
                KeyKind::Credential => has_other_credentials,
                KeyKind::Unused => true,
            };
            if !may_go && !self.keys.contains_key(key) {
                lost.push(name.as_str());
            }
        }
        lost
    }

    /// Whether any file that was asked for now reads differently. Contents are compared, since a
    /// mounted Secret changes by a swap of symbolic links. A pipe can be read only once, so it never changes.
    #[doc(hidden)]
    pub fn files_changed(&self) -> bool {
        let is_pipe = |path: &Path| path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        self.files.iter().any(|(path, text)| !is_pipe(path) && read_text(path).ok() != *text)
    }
}

// File contents and the environment hold secrets.
impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("cloud_config", &self.cloud_config).finish_non_exhaustive()
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("the file is larger than the limit of 1 MiB"));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err(io::Error::other("the file is not UTF-8 text; save it as UTF-8")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_appears_or_changes_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("secure.yaml");
        let mut setup = Setup::default();
        assert_eq!(setup.read_if_present(&path).unwrap(), None);
        assert!(!setup.files_changed());

        std::fs::write(&path, "\u{feff}one").unwrap();
        assert!(setup.files_changed());
        assert_eq!(setup.read(&path).unwrap(), "one");
        assert!(!setup.files_changed());

        std::fs::write(&path, "two").unwrap();
        assert!(setup.files_changed());
    }

    #[test]
    fn oversized_and_utf16_files_are_refused_by_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (bytes, cause) in [(vec![b'#'; (1 << 20) + 1], "1 MiB"), (b"\xff\xfe[\0".to_vec(), "UTF-8")] {
            std::fs::write(&file, bytes).unwrap();
            let error = Setup::default().read(file.path()).unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains(file.path().to_str().unwrap()), "{error}");
        }
    }
}
