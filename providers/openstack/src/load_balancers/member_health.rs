//! Whether members take connections, as Octavia last reported.

use super::{
    draining::is_draining,
    objects::{ERROR, Member},
};

const NAMES_KEPT: usize = 3;

/// Whether a member takes connections. The states that most need attention come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberState {
    /// The member fails its monitor's probes.
    Down,
    /// An administrator has switched the member off.
    SwitchedOff,
    /// An administrator has given the member the weight 0.
    Weightless,
    Draining,
    /// The member gets traffic, though it may have no monitor, or not have been probed yet.
    Serving,
}

impl MemberState {
    pub fn of(member: &Member) -> Self {
        if is_draining(member) {
            Self::Draining
        } else if member.admin_state_up == Some(false) {
            Self::SwitchedOff
        } else if member.operating_status == ERROR {
            Self::Down
        } else if member.weight == Some(0) {
            Self::Weightless
        } else {
            Self::Serving
        }
    }
}

/// The states of a pool's members. Under policy `Local` most of a thousand are down, so few names are kept.
#[derive(Clone, Debug, Default)]
pub struct PoolHealth {
    pub serving: usize,
    pub weightless: usize,
    pub down: MemberNames,
    pub switched_off: MemberNames,
}

/// A number of members, and the names of the first few.
#[derive(Clone, Debug, Default)]
pub struct MemberNames {
    pub count: usize,
    first: Vec<String>,
    /// The ID of the very first.
    pub id: Option<String>,
}

impl PoolHealth {
    pub fn of(members: &[Member]) -> Self {
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|member| (&member.name, member.address));
        let mut health = Self::default();
        for member in members {
            match MemberState::of(member) {
                MemberState::Down => health.down.add(member),
                MemberState::SwitchedOff => health.switched_off.add(member),
                MemberState::Weightless => health.weightless += 1,
                MemberState::Draining => {}
                MemberState::Serving => health.serving += 1,
            }
        }
        health
    }

    /// The number of members, without those that are draining.
    pub fn count(&self) -> usize {
        self.serving + self.weightless + self.down.count + self.switched_off.count
    }
}

impl MemberNames {
    fn add(&mut self, member: &Member) {
        self.count += 1;
        self.id.get_or_insert_with(|| member.id.clone());
        if self.first.len() < NAMES_KEPT {
            self.first.push(format!("{} at {}", member.name, member.address));
        }
    }
}

impl std::fmt::Display for MemberNames {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.first.join(", "))?;
        if self.count > self.first.len() {
            write!(f, " and {} more", self.count - self.first.len())?;
        }
        Ok(())
    }
}
