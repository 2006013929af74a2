//! Text to entries.

/// A line number, or 0 for the whole file, and what is to be said about it.
pub type LineMessage = (usize, String);

pub struct Entry {
    pub section: String,
    pub subsection: Option<String>,
    pub key: String,
    /// The value, or `None` for a key without `=`.
    pub value: Option<String>,
    pub line: usize,
}

#[derive(Default)]
pub struct Parsed {
    pub entries: Vec<Entry>,
    pub problems: Vec<LineMessage>,
    pub warnings: Vec<LineMessage>,
}

/// The longest name of a section or key. Each entry copies its section's names, so these must not be of any size.
const LONGEST_NAME: usize = 256;

pub fn parse(text: &str) -> Parsed {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = (1..).zip(text.lines());
    let mut parsed = Parsed::default();
    let mut section = None;

    while let Some((line, content)) = lines.next() {
        let content = content.trim_start();
        if is_blank(content) {
            continue;
        }
        if let Some(header) = content.strip_prefix('[') {
            section = Some(parse_header(header).unwrap_or_else(|| {
                parsed
                    .problems
                    .push((line, r#"a section header must be [Name] or [Name "subsection"]"#.into()));
                Default::default()
            }));
            continue;
        }

        let (key, rest) = split_name(content);
        let value = match rest.trim_start().strip_prefix('=') {
            _ if key.is_empty() => Err("expected `key = value`".to_owned()),
            // Only with `=` is this surely a key, and not a stray piece of a password.
            Some(_) if key.contains('_') => Err(format!("{key}: keys are written with `-`, not `_`")),
            Some(value) => {
                parse_value(value, &mut lines).map(Some).map_err(|problem| format!("{key}: {problem}"))
            }
            None if is_blank(rest) && !key.contains('_') => Ok(None),
            None => Err("expected `key = value`".to_owned()),
        };
        match (value, &section) {
            (Err(problem), _) => parsed.problems.push((line, problem)),
            (Ok(_), None) => {
                parsed.problems.push((line, "a section such as [Global] must come first".into()))
            }
            (Ok(value), Some((section, subsection))) => {
                if let Some(Value { cut_by: Some(mark), .. }) = value {
                    let warning =
                        format!("the value of {key} ends at an unquoted `{mark}`; quote it to keep the rest");
                    parsed.warnings.push((line, warning));
                }
                parsed.entries.push(Entry {
                    section: section.clone(),
                    subsection: subsection.clone(),
                    key: key.to_owned(),
                    value: value.map(|value| value.text),
                    line,
                });
            }
        }
    }
    parsed
}

fn is_blank(text: &str) -> bool {
    matches!(text.trim_start().chars().next(), None | Some('#' | ';'))
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !(c.is_alphanumeric() || c == '-' || c == '_')).unwrap_or(text.len());
    text.split_at(if text.starts_with(char::is_alphabetic) && end <= LONGEST_NAME { end } else { 0 })
}

fn parse_header(header: &str) -> Option<(String, Option<String>)> {
    let (name, rest) = split_name(header.trim_start());
    let (subsection, rest) = match rest.trim_start().strip_prefix('"') {
        Some(quoted) => {
            let mut subsection = String::new();
            let mut chars = quoted.chars();
            read_quoted(&mut chars, &mut subsection).ok()?;
            (Some(subsection), chars.as_str())
        }
        None => (None, rest),
    };
    let is_valid = !name.is_empty()
        && subsection.as_ref().is_none_or(|subsection| (1..=LONGEST_NAME).contains(&subsection.len()))
        && is_blank(rest.trim_start().strip_prefix(']')?);
    if is_valid { Some((name.to_owned(), subsection)) } else { None }
}

struct Value {
    text: String,
    /// The comment mark, if it looks like part of the value.
    cut_by: Option<char>,
}

fn parse_value<'a>(
    first: &'a str,
    more: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<Value, &'static str> {
    let mut chars = first.trim_start().chars();
    let mut value = Value { text: String::new(), cut_by: None };
    // Space is trimmed from the end only as far back as the last closing quote.
    let mut quoted_end = 0;
    while let Some(c) = chars.next() {
        match c {
            '"' => {
                read_quoted(&mut chars, &mut value.text)?;
                quoted_end = value.text.len();
            }
            '#' | ';' => {
                let follows_quote = quoted_end > 0 && quoted_end == value.text.len();
                let stands_apart = (value.text.is_empty() || value.text.ends_with(char::is_whitespace))
                    && chars.next().is_none_or(char::is_whitespace);
                if !follows_quote && !stands_apart {
                    value.cut_by = Some(c);
                }
                break;
            }
            '\\' if chars.as_str().trim().is_empty() => {
                chars = more.next().map_or("", |(_, line)| line).chars()
            }
            '\\' if chars.next() == Some('"') => value.text.push('"'),
            '\\' => return Err(r"a backslash must be inside double quotes, written as \\"),
            c => value.text.push(c),
        }
    }
    value.text.truncate(value.text.trim_end().len().max(quoted_end));
    Ok(value)
}

fn read_quoted(chars: &mut std::str::Chars, text: &mut String) -> Result<(), &'static str> {
    loop {
        text.push(match chars.next().ok_or("a double quote is not closed")? {
            '"' => return Ok(()),
            '\\' => match chars.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some(c @ ('\\' | '"')) => c,
                _ => return Err(r#"the only escapes are \\, \", \n and \t"#),
            },
            c => c,
        });
    }
}
