//! Ties a node that has no providerID to its instance. A providerID can never be changed, so
//! these rules refuse wherever they would have to guess.

use std::{collections::HashMap, net::IpAddr};

use crate::{Answer, Evidence, Query};

/// An instance that a node might be. Offer only live ones from the cluster's own scope (its tag,
/// network or project), since names and private IPs repeat elsewhere.
pub trait Candidate {
    /// The cloud's ID for it. A system UUID that equals it is a match.
    fn id(&self) -> &str;
    /// The name from which the machine gets its host name.
    fn name(&self) -> &str;
    /// Its IPs, where they are known.
    fn ips(&self) -> Vec<IpAddr>;
}

/// Candidates, indexed so that a batch is matched in linear time.
#[derive(Debug)]
pub struct Matcher<'a, C> {
    by_id: HashMap<String, &'a C>,
    by_host_name: HashMap<String, Vec<&'a C>>,
}

impl<'a, C: Candidate> Matcher<'a, C> {
    /// Indexes the candidates. One that is offered twice counts once.
    pub fn new(candidates: impl IntoIterator<Item = &'a C>) -> Self {
        let by_id: HashMap<_, _> = candidates.into_iter().map(|c| (c.id().to_ascii_lowercase(), c)).collect();
        let mut by_host_name = HashMap::<_, Vec<_>>::new();
        for &candidate in by_id.values() {
            for form in host_names(candidate.name()) {
                by_host_name.entry(form).or_default().push(candidate);
            }
        }
        Self { by_id, by_host_name }
    }

    /// The one candidate that fits, or else the [`Answer::Absent`] or [`Answer::Ambiguous`] to give.
    pub fn find(&self, query: &Query) -> Result<(&'a C, Evidence), Answer> {
        let uuid = query.system_uuid.as_ref().map(|uuid| uuid.to_ascii_lowercase());
        if let Some(&candidate) = uuid.and_then(|uuid| self.by_id.get(&uuid)) {
            return Ok((candidate, Evidence::SystemUuid));
        }

        let forms = host_names(&query.node_name);
        let mut similar: Vec<&C> =
            forms.iter().filter_map(|f| self.by_host_name.get(f)).flatten().copied().collect();
        similar.sort_by_key(|candidate| candidate.id());
        similar.dedup_by_key(|candidate| candidate.id());

        let node_ips = query.node_ips();
        let has_node_ip = |candidate: &&C| candidate.ips().iter().any(|ip| node_ips.contains(ip));
        let (exact, altered): (Vec<_>, Vec<_>) =
            similar.into_iter().partition(|c| c.name() == query.node_name);
        let (plausible, contradicted): (Vec<_>, Vec<_>) =
            altered.into_iter().partition(|c| node_ips.is_empty() || c.ips().is_empty() || has_node_ip(c));
        let (fitting, evidence) =
            if exact.is_empty() { (plausible, Evidence::AlteredName) } else { (exact, Evidence::Name) };

        let confirmed: Vec<_> = fitting.iter().copied().filter(has_node_ip).collect();
        match (fitting.as_slice(), confirmed.as_slice()) {
            ([], _) => Err(Answer::Absent(tried(query, &contradicted))),
            (&[only], _) | (_, &[only]) => Ok((only, evidence)),
            _ => Err(Answer::Ambiguous(format!(
                "{} instances fit the name {:?}, and the node's IP does not single one out: {}",
                fitting.len(),
                query.node_name,
                ids(&fitting),
            ))),
        }
    }
}

/// A name without its DNS domain. A part that begins with a digit is a version, as in
/// `web-v1.31.2`, and stays.
pub fn without_domain(name: &str) -> &str {
    let mut stem = name.trim_end_matches('.');
    while let Some((rest, last)) = stem.rsplit_once('.')
        && last.starts_with(|c: char| c.is_ascii_alphabetic())
    {
        stem = rest;
    }
    stem
}

/// The host names that DHCP and cloud-init make of a name: with its domain cut off, and folded in.
fn host_names(name: &str) -> Vec<String> {
    let fold = |name: &str| {
        let folded: String = name
            .chars()
            .map(|c| if " _.".contains(c) { '-' } else { c.to_ascii_lowercase() })
            .filter(|&c| c.is_ascii_alphanumeric() || c == '-')
            .collect();
        folded.trim_matches('-').to_owned()
    };
    let mut forms = vec![fold(without_domain(name)), fold(name)];
    forms.dedup();
    forms.retain(|form| !form.is_empty());
    forms
}

fn tried<C: Candidate>(query: &Query, contradicted: &[&C]) -> String {
    let uuid = query.system_uuid.as_ref().map(|uuid| format!("system UUID {uuid}, ")).unwrap_or_default();
    let tried = format!("{uuid}the name {:?}, and that name in another case or domain", query.node_name);
    if contradicted.is_empty() {
        return tried;
    }
    format!("{tried}; rejected {} for lacking the node's IP", ids(contradicted))
}

fn ids<C: Candidate>(candidates: &[&C]) -> String {
    candidates.iter().take(10).map(|candidate| candidate.id()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Machine(&'static str, &'static str, &'static str);

    impl Candidate for Machine {
        fn id(&self) -> &str {
            self.0
        }
        fn name(&self) -> &str {
            self.1
        }
        fn ips(&self) -> Vec<IpAddr> {
            self.2.parse().into_iter().collect()
        }
    }

    fn find(
        machines: &[Machine],
        name: &str,
        ip: &str,
        uuid: Option<&str>,
    ) -> Result<(String, Evidence), Answer> {
        let mut query = Query::new(name);
        query.requested_ips = ip.parse().into_iter().collect();
        query.system_uuid = uuid.map(Into::into);
        Matcher::new(machines).find(&query).map(|(machine, evidence)| (machine.0.into(), evidence))
    }

    #[test]
    fn names_match_as_dhcp_and_cloud_init_alter_them() {
        for (instance, node, matches) in [
            ("Web-v1.31.2", "web-v1-31-2", true),
            ("Web-v1.31.2", "web-v1-31-2.novalocal", true),
            ("web-v1.31.2", "web-v1.31.2.novalocal", true),
            ("my_web.one", "my-web-one.novalocal", true),
            ("ip-10-0-1-7.ec2.internal", "ip-10-0-1-7", true),
            ("ip-10-0-1-7.ec2.internal", "ip-10-0-1-7.corp.example", true),
            ("pool-10", "pool-1", false),
            ("pool-1", "pool-10", false),
            ("web-v1.31.2", "web-v1.31.3", false),
            ("web-v1.31.2-abcde", "web-v1.31.2-fghij", false),
        ] {
            let found = find(&[Machine("a", instance, "")], node, "", None).ok();
            assert_eq!(found, matches.then(|| ("a".into(), Evidence::AlteredName)), "{instance} / {node}");
        }
    }

    #[test]
    fn stronger_evidence_wins() {
        let machines = [Machine("ab", "other", ""), Machine("b", "web", ""), Machine("c", "WEB", "")];
        assert_eq!(find(&machines, "web", "", Some("AB")), Ok(("ab".into(), Evidence::SystemUuid)));
        assert_eq!(find(&machines, "web", "", Some("unknown")), Ok(("b".into(), Evidence::Name)));
    }

    #[test]
    fn the_ip_chooses_between_equal_names_and_nothing_else_does() {
        let machines = [Machine("a", "web", "10.0.0.1"), Machine("b", "web", "10.0.0.2")];
        assert_eq!(find(&machines, "web", "10.0.0.2", None), Ok(("b".into(), Evidence::Name)));
        for ip in ["", "10.0.0.3"] {
            assert!(
                matches!(find(&machines, "web", ip, None), Err(Answer::Ambiguous(why)) if why.ends_with("a, b"))
            );
        }
    }

    #[test]
    fn an_ip_that_contradicts_rejects_an_altered_name() {
        let machines = [Machine("a", "Web", "10.0.0.1")];
        assert!(find(&machines, "web", "10.0.0.1", None).is_ok());
        let rejected = find(&machines, "web", "10.0.0.2", None);
        assert!(matches!(rejected, Err(Answer::Absent(tried)) if tried.contains("rejected a")));
    }
}
