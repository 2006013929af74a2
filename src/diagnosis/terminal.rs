//! What is shown while a command runs, and when it ends.

use std::{
    io::{IsTerminal, Write, stdout},
    time::Duration,
};

use console::Term;
use indicatif::{ProgressBar, ProgressFinish};
use textwrap::{Options, WordSplitter};

/// A spinner, which is drawn on standard error, and only if that is a terminal.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Prints to standard output. Colours are dropped unless that is a terminal, and a closed pipe is no error.
pub fn print(text: &str) {
    let _ = writeln!(anstream::stdout(), "{text}");
}

/// Prose, wrapped at words to the terminal's width or `$COLUMNS`. In a pipe it stays on one line, for grep.
/// `lead` starts the first line, and the others are indented by so many columns.
pub fn paragraph(lead: &str, text: &str, indent: usize) -> String {
    let from_terminal = || {
        if !stdout().is_terminal() {
            return None;
        }
        Term::stdout().size_checked().map(|(_, width)| width.into())
    };
    match std::env::var("COLUMNS").ok().and_then(|width| width.parse().ok()).or_else(from_terminal) {
        Some(width) => wrap(lead, text, indent, width),
        None => format!("{lead}{text}"),
    }
}

/// Wraps text at words. What stands between backticks is a command, and is not broken.
fn wrap(lead: &str, text: &str, indent: usize, width: usize) -> String {
    // The text has been made printable, so it holds no such character of its own.
    const UNBREAKABLE: &str = "\u{1f}";
    let protect = |(index, part): (usize, &str)| {
        if index % 2 == 1 { part.replace(' ', UNBREAKABLE) } else { part.into() }
    };
    let text = text.split('`').enumerate().map(protect).collect::<Vec<_>>().join("`");
    let indent = " ".repeat(indent);
    let options = Options::new(width).initial_indent(lead).subsequent_indent(&indent).break_words(false);
    textwrap::fill(&text, options.word_splitter(WordSplitter::NoHyphenation)).replace(UNBREAKABLE, " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_wrap_at_words_but_not_inside_a_command_or_a_flag() {
        let text = "give it --cloud-provider=external, or run `kubectl delete node a` now";
        let expected = "- give it\n  --cloud-provider=external,\n  or run\n  `kubectl delete node a`\n  now";
        assert_eq!(super::wrap("- ", text, 2, 20), expected);
    }
}
