//! Findings, grouped by kind, as text or JSON.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use serde::Serialize;

use super::{shell::Shell, terminal::paragraph};
use crate::{
    cli::Format,
    text::{printable, printable_whole},
};

const SUBJECTS_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A finding that makes the exit status 1.
    Problem,
    Warning,
}

/// What `doctor` prints. The JSON form is a promise to scripts: add to it, and change nothing.
#[derive(Default, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub shell: Shell,
    findings: Vec<Finding>,
    skipped: Vec<Note>,
    facts: Vec<Note>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    kind: &'static str,
    severity: Severity,
    cause: String,
    /// The advice and the command together.
    fix: String,
    /// A command that ends the finding when it is run as it is, once the advice has been followed.
    command: Option<String>,
    #[serde(skip)]
    advice: String,
    subjects: Vec<Note>,
}

#[derive(Clone, Default)]
pub struct Fix {
    pub advice: String,
    pub command: Option<String>,
}

impl Fix {
    pub fn run(command: String) -> Self {
        Self::after("", command)
    }

    pub fn after(advice: impl Display, command: String) -> Self {
        Self { advice: advice.to_string(), command: Some(command) }
    }
}

impl<T: Display> From<T> for Fix {
    fn from(advice: T) -> Self {
        Self { advice: advice.to_string(), command: None }
    }
}

#[derive(Debug, PartialEq, Serialize)]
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
    fn new(kind: &'static str, severity: Severity, cause: String, fix: Fix) -> Self {
        let advice = printable(&fix.advice);
        let command = fix.command.as_deref().map(printable_whole);
        let fix = match &command {
            Some(command) if advice.is_empty() => command.clone(),
            Some(command) => format!("{advice}: {command}"),
            None => advice.clone(),
        };
        Self { kind, severity, cause, fix, command, advice, subjects: Vec::new() }
    }

    pub fn about(&mut self, name: impl Display, detail: impl Display) {
        let note = Note::new(name, detail);
        // The controller's Events and the cloud may both say the same.
        if self.subjects.last() != Some(&note) {
            self.subjects.push(note);
        }
    }
}

impl Report {
    pub fn new(shell: Shell) -> Self {
        Self { shell, ..Self::default() }
    }

    /// The finding of this kind and cause, made if it is new. Its fix is that of its first subject.
    pub fn finding(
        &mut self,
        severity: Severity,
        kind: &'static str,
        cause: impl Display,
        fix: impl Into<Fix>,
    ) -> &mut Finding {
        let cause = printable(&cause.to_string());
        let known =
            self.findings.iter().position(|f| (f.kind, f.severity, &f.cause) == (kind, severity, &cause));
        let finding = match known {
            Some(position) => self.findings.remove(position),
            None => Finding::new(kind, severity, cause, fix.into()),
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
        let bold = Style::new().bold();
        let dim = Style::new().dimmed();
        let row = |name: &str, text: &str| paragraph(&format!("{dim}{name:<11}{dim:#} "), text, 12);
        let mut lines: Vec<_> = self.facts.iter().map(|Note { name, detail }| row(name, detail)).collect();
        lines.extend(
            self.skipped.iter().map(|Note { name, detail }| row("Skipped", &format!("{name}: {detail}"))),
        );
        for Finding { severity, cause, advice, command, subjects, .. } in &self.findings {
            let (label, colour) = match severity {
                Severity::Problem => ("PROBLEM", bold.fg_color(Some(AnsiColor::Red.into()))),
                Severity::Warning => ("WARNING", bold.fg_color(Some(AnsiColor::Yellow.into()))),
            };
            lines.push(format!(
                "\n{}{bold:#}",
                paragraph(&format!("{colour}{label}{colour:#} {bold}"), cause, 8)
            ));
            lines.extend(subjects.iter().take(SUBJECTS_SHOWN).map(|Note { name, detail }| {
                match detail.as_str() {
                    "" => paragraph("  - ", name, 4),
                    detail => paragraph("  - ", &format!("{name}: {detail}"), 4),
                }
            }));
            if let hidden @ 1.. = subjects.len().saturating_sub(SUBJECTS_SHOWN) {
                lines.push(format!("  - and {hidden} more; -o json lists them all"));
            }
            let lead = format!("  {bold}Fix:{bold:#} ");
            lines.push(match command {
                Some(command) if advice.is_empty() => format!("{lead}{command}"),
                Some(command) => format!("{}:\n       {command}", paragraph(&lead, advice, 7)),
                None => paragraph(&lead, advice, 7),
            });
        }
        lines.push(match (self.count(Severity::Problem), self.count(Severity::Warning)) {
            (0, 0) if self.skipped.is_empty() => "\nNothing wrong was found.".into(),
            (0, 0) => "\nNothing wrong was found. Some checks were skipped, as listed above.".into(),
            (problems, warnings) => format!("\nProblems: {problems}. Warnings: {warnings}."),
        });
        lines.join("\n")
    }
}
