//! Findings, grouped by kind, as text or JSON.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use crate::{cli::Format, text::printable};

const SUBJECTS_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Makes the exit status 1.
    Problem,
    Warning,
}

/// The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    findings: Vec<Finding>,
    skipped: Vec<Note>,
    facts: Vec<Note>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    kind: &'static str,
    severity: Severity,
    cause: String,
    fix: String,
    subjects: Vec<Note>,
}

#[derive(Debug, Serialize)]
struct Note {
    name: String,
    detail: String,
}

impl Note {
    fn new(name: impl Display, detail: impl Display) -> Self {
        Self { name: printable(&name.to_string()), detail: printable(&detail.to_string()) }
    }
}

impl Finding {
    pub fn about(&mut self, name: impl Display, detail: impl Display) {
        self.subjects.push(Note::new(name, detail));
    }
}

impl Report {
    /// The finding of this kind and cause, made if it is new. Its fix is that of its first subject.
    pub fn finding(
        &mut self,
        severity: Severity,
        kind: &'static str,
        cause: impl Display,
        fix: impl Display,
    ) -> &mut Finding {
        let cause = printable(&cause.to_string());
        let known =
            self.findings.iter().position(|f| (f.kind, f.severity, &f.cause) == (kind, severity, &cause));
        let finding = match known {
            Some(position) => self.findings.remove(position),
            None => Finding { kind, severity, cause, fix: printable(&fix.to_string()), subjects: Vec::new() },
        };
        self.findings.insert_mut(known.unwrap_or(self.findings.len()), finding)
    }

    pub fn skip(&mut self, check: &str, why: impl Display) {
        self.skipped.push(Note::new(check, why));
    }

    /// Notes a check as skipped if what it needs could not be read.
    pub fn or_skip<T>(&mut self, check: &str, read: Result<T, impl Display>) -> Option<T> {
        match read {
            Ok(value) => Some(value),
            Err(error) => {
                self.skip(check, error);
                None
            }
        }
    }

    pub fn fact(&mut self, name: &str, detail: impl Display) {
        self.facts.push(Note::new(name, detail));
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }

    pub fn render(&mut self, format: Format) -> String {
        self.findings.sort_by_key(|finding| finding.severity);
        if format == Format::Json {
            return serde_json::to_string_pretty(self).unwrap_or_default();
        }
        let (bold, dim) = (Style::new().bold(), Style::new().dimmed());
        let mut lines: Vec<_> = self
            .facts
            .iter()
            .map(|Note { name, detail }| format!("{dim}{name:<11}{dim:#} {detail}"))
            .collect();
        lines.extend(
            self.skipped
                .iter()
                .map(|Note { name, detail }| format!("{dim}{:<11}{dim:#} {name}: {detail}", "Skipped")),
        );
        for Finding { severity, cause, fix, subjects, .. } in &self.findings {
            let (label, colour) = match severity {
                Severity::Problem => ("PROBLEM", bold.fg_color(Some(AnsiColor::Red.into()))),
                Severity::Warning => ("WARNING", bold.fg_color(Some(AnsiColor::Yellow.into()))),
            };
            lines.push(format!("\n{colour}{label}{colour:#} {bold}{cause}{bold:#}"));
            lines.extend(subjects.iter().take(SUBJECTS_SHOWN).map(|Note { name, detail }| {
                match detail.as_str() {
                    "" => format!("  - {name}"),
                    detail => format!("  - {name}: {detail}"),
                }
            }));
            if let hidden @ 1.. = subjects.len().saturating_sub(SUBJECTS_SHOWN) {
                lines.push(format!("  - and {hidden} more; -o json lists them all"));
            }
            lines.push(format!("  {bold}Fix:{bold:#} {fix}"));
        }
        lines.push(match (self.count(Severity::Problem), self.count(Severity::Warning)) {
            (0, 0) => "\nNothing wrong was found.".into(),
            (problems, warnings) => format!("\nProblems: {problems}. Warnings: {warnings}."),
        });
        lines.join("\n")
    }
}
