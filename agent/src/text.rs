//! Text that people type and read.

use std::time::Duration;

use time::{OffsetDateTime, format_description::well_known::Rfc3339};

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

/// At most `limit` characters of `text`.
pub fn clip(text: &str, limit: usize) -> String {
    let mut chars = text.chars();
    let mut clipped: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        clipped.push_str("...");
    }
    clipped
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
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(5)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn rfc3339(unix: i64) -> String {
    let time = OffsetDateTime::from_unix_timestamp(unix).ok();
    time.and_then(|time| time.format(&Rfc3339).ok())
        .unwrap_or_else(|| unix.to_string())
}

pub fn parse_rfc3339(text: &str) -> Option<i64> {
    OffsetDateTime::parse(text, &Rfc3339)
        .ok()
        .map(OffsetDateTime::unix_timestamp)
}

/// Reads a duration as kubectl takes it (`90s`, `1h30m`, `1.5h`), and days too.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
    // Lower case, because humantime reads `30M` as thirty months.
    match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("longer than 10 years".into()),
        Err(error) => Err(format!("{error}; write it like 30s, 5m or 1h30m")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, millis) in [
            ("0", 0),
            ("500ms", 500),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("2m0s", 120_000),
            ("30M", 1_800_000),
            (" 1d ", 86_400_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(millis)),
                "{text}"
            );
        }
        assert!(parse_duration("30").unwrap_err().contains("unit"));
        assert!(parse_duration("-5m").unwrap_err().contains("like 30s"));
        assert!(parse_duration("99y").unwrap_err().contains("10 years"));
    }

    #[test]
    fn escaping_keeps_words_and_disarms_controls() {
        assert_eq!(
            escape("naïve \"x\"\n\u{1b}[2J\u{202e}"),
            "naïve \"x\"\\n\\u{1b}[2J\\u{202e}"
        );
    }
}
