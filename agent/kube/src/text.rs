//! Text from outside, cut to a size that fits an error, and Kubernetes's timestamps.

use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

/// At most `limit` characters of `text`.
pub fn clip(text: &str, limit: usize) -> String {
    let mut chars = text.chars();
    let mut clipped: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        clipped.push_str("...");
    }
    clipped
}

pub fn rfc3339(unix: i64) -> String {
    let time = OffsetDateTime::from_unix_timestamp(unix).ok();
    time.and_then(|time| time.format(&Rfc3339).ok())
        .unwrap_or_else(|| unix.to_string())
}

pub fn parse_rfc3339(text: &str) -> Option<i64> {
    Some(parse_rfc3339_micros(text)?.div_euclid(1_000_000))
}

pub fn parse_rfc3339_micros(text: &str) -> Option<i64> {
    let time = OffsetDateTime::parse(text, &Rfc3339).ok()?;
    (time.unix_timestamp_nanos() / 1000).try_into().ok()
}
