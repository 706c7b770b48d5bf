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

/// Serialized JSON in ASCII, with a line end. JSON itself lets some terminal controls through.
pub fn json_line(serialized: &str) -> String {
    let mut ascii = String::with_capacity(serialized.len() + 1);
    for unit in serialized.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii + "\n"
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
