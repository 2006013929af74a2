//! Outside text, made safe to show.

use std::fmt::Display;

const LONGEST: usize = 2000;

/// One line of bounded length, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut chars = text.chars().map(harmless);
    // Thousands can wait in queued Events, so they should have no room to spare.
    let mut line = String::with_capacity(text.len().min(LONGEST));
    line.extend(chars.by_ref().take(LONGEST));
    line.extend(chars.next().map(|_| '…'));
    line
}

/// Like [`printable`], for a command, which must not be cut short.
pub fn printable_whole(text: &str) -> String {
    text.chars().map(harmless).collect()
}

fn harmless(c: char) -> char {
    let is_reordering = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    match c {
        '\n' | '\r' | '\t' => ' ',
        _ if c.is_control() || is_reordering => '\u{fffd}',
        _ => c,
    }
}

/// The items with commas between them, or `none`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_excess_length_are_removed() {
        assert_eq!(printable("a\x1b[2J\nb\u{9b}\u{202e}é"), "a\u{fffd}[2J b\u{fffd}\u{fffd}é");
        assert_eq!(printable(&"é".repeat(5000)).chars().count(), LONGEST + 1);
    }
}
