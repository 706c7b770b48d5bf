//! What the API server's own metrics say of each webhook.

use std::collections::BTreeMap;

use unwedge_daemon::lines::Lines;
use unwedge_kube::{Api, ApiError, Request, Stream};

/// Since the API server started.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub denials: usize,
    pub failed_calls: usize,
}

/// By webhook name. A person's refused request leaves no Event, but the API server counts it.
pub async fn counts(api: &impl Api) -> Result<BTreeMap<String, Counts>, ApiError> {
    let read = async {
        let mut counts = BTreeMap::<String, Counts>::new();
        let mut lines = Lines::new(4096);
        let mut stream = api
            .stream(Request {
                accept: "text/plain",
                ..Request::get("/metrics")
            })
            .await?;
        while let Some(chunk) = stream.next().await? {
            lines.feed(&chunk, |line| {
                if let Some((name, more)) = str::from_utf8(line).ok().and_then(in_metric) {
                    let total = counts.entry(name.to_owned()).or_default();
                    total.denials = total.denials.saturating_add(more.denials);
                    total.failed_calls = total.failed_calls.saturating_add(more.failed_calls);
                }
            });
        }
        Ok(counts)
    };
    tokio::time::timeout(std::time::Duration::from_secs(20), read)
        .await
        .unwrap_or(Err(ApiError::Timeout))
}

/// Reads a line of the API server's metrics: a webhook's name, and what it counts.
pub fn in_metric(line: &str) -> Option<(&str, Counts)> {
    let (family, rest) = line
        .strip_prefix("apiserver_admission_webhook_")?
        .split_once('{')?;
    let (labels, value) = rest.split_once("} ")?;
    let label = |key: &str| {
        labels.split(',').find_map(|pair| {
            pair.strip_prefix(key)?
                .strip_prefix("=\"")?
                .strip_suffix('"')
        })
    };
    // Large counts are printed with an exponent.
    let count = value.parse::<f64>().ok()? as usize;
    let mut counts = Counts::default();
    match (family, label("error_type")) {
        ("rejection_count", Some("no_error")) => counts.denials = count,
        ("rejection_count" | "fail_open_count", _) => counts.failed_calls = count,
        _ => return None,
    }
    Some((label("name")?, counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rejection_metric_tells_denials_from_failed_calls() {
        let line = |kind: &str| {
            format!(
                r#"apiserver_admission_webhook_rejection_count{{error_type="{kind}",name="a.b.c",operation="CREATE"}} 1.2e+06"#
            )
        };
        let read = |kind: &str| {
            let line = line(kind);
            let (name, counts) = in_metric(&line).unwrap();
            assert_eq!(name, "a.b.c");
            (counts.denials, counts.failed_calls)
        };
        assert_eq!(read("no_error"), (1_200_000, 0));
        assert_eq!(read("calling_webhook_error"), (0, 1_200_000));
    }
}
