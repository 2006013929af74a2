//! Kubernetes' rules for labels. One illegal label fails the whole write.

/// Whether the API server accepts this label value.
pub fn is_valid_value(value: &str) -> bool {
    value.is_empty() || (value.len() <= 63 && is_word(value, |c| c.is_ascii_alphanumeric(), "-_."))
}

/// Whether the API server accepts this label key.
pub fn is_valid_key(key: &str) -> bool {
    let (prefix_is_valid, name) = match key.split_once('/') {
        Some((prefix, name)) => (is_dns_name(prefix), name),
        None => (true, key),
    };
    prefix_is_valid && !name.is_empty() && is_valid_value(name)
}

/// Whether this is a lower-case DNS name, as label prefixes and most object names must be.
pub fn is_dns_name(name: &str) -> bool {
    name.len() <= 253
        && name.split('.').all(|part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-"))
}

fn is_word(text: &str, is_letter: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || inner.contains(c))
}
