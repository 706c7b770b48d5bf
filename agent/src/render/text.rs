//! Small pieces of text that people read.

use std::time::Duration;

/// Makes text safe for a terminal and for a line-based log: nothing in the result can start a line,
/// move the cursor or reorder what is around it.
pub fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => safe.push(c),
            _ => safe.extend(c.escape_debug()),
        }
    }
    safe
}

/// A duration in its largest sensible unit, rounded down.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        s @ ..120 => format!("{s}s"),
        s @ ..7200 => format!("{}m", s / 60),
        s @ ..172_800 => format!("{}h", s / 3600),
        s => format!("{} days", s / 86_400),
    }
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One word of a shell command, whatever it holds.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&escape(text))
        .unwrap_or_default()
        .into_owned()
}

/// The first few items, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    first_of(5, items)
}

pub fn first_of<T: AsRef<str>>(count: usize, items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(count)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_words_and_disarms_controls() {
        assert_eq!(
            escape("naïve \"x\"\n\u{1b}[2J\u{202e}"),
            "naïve \"x\"\\n\\u{1b}[2J\\u{202e}"
        );
    }
}
