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
                if let Some((name, counted, count)) = str::from_utf8(line).ok().and_then(in_metric)
                {
                    let Counts {
                        denials,
                        failed_calls,
                    } = counts.entry(name.to_owned()).or_default();
                    let total = if counted == Counted::Denials {
                        denials
                    } else {
                        failed_calls
                    };
                    *total = total.saturating_add(count);
                }
            });
        }
        Ok(counts)
    };
    tokio::time::timeout(std::time::Duration::from_secs(20), read)
        .await
        .unwrap_or(Err(ApiError::Timeout))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counted {
    Denials,
    FailedCalls,
}

/// Reads a line of the API server's metrics: a webhook's name, and a count.
pub fn in_metric(line: &str) -> Option<(&str, Counted, usize)> {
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
    let counted = match (family, label("error_type")) {
        ("rejection_count", Some("no_error")) => Counted::Denials,
        ("rejection_count", _) | ("fail_open_count", _) => Counted::FailedCalls,
        _ => return None,
    };
    // Large counts are printed with an exponent.
    Some((label("name")?, counted, value.parse::<f64>().ok()? as usize))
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
        assert_eq!(
            in_metric(&line("no_error")),
            Some(("a.b.c", Counted::Denials, 1_200_000))
        );
        assert_eq!(
            in_metric(&line("calling_webhook_error")),
            Some(("a.b.c", Counted::FailedCalls, 1_200_000))
        );
    }
}
