//! Holds `check` to every outage of the lab: it warned beforehand, and it names the cause meanwhile.

use serde_json::Value;

use crate::api::items;
use crate::{Lab, wait};

fn is_failing(row: &Value) -> bool {
    matches!(row["state"].as_str(), Some("failing" | "orphaned" | "open"))
}

impl Lab {
    /// Keeps what `check` on a laptop predicts for each webhook whose backend is up. It sends no dry run.
    pub fn note_forecasts(&self) {
        let ran = self.unwedge(&["check", "--probe=never", "-o", "json"]);
        let report = serde_json::from_str(&ran.stdout).unwrap_or_default();
        let mut forecasts = self.forecasts.lock().unwrap();
        for row in items(&report, "/webhooks") {
            let name = row["name"].to_string();
            if row["readyReplicas"] != 0 || !forecasts.contains_key(&name) {
                forecasts.insert(name, row.clone());
            }
        }
    }

    #[track_caller]
    pub(crate) fn assert_check_agrees(&self) {
        // Only one API server may lack a route, and a laptop reaches any of them.
        let mut hosts = self.plane.hosts.iter().cycle();
        let report = wait::some("check to name a cause", || {
            let ran = self.unwedge(&[
                "check",
                "-o",
                "json",
                "--server",
                &hosts.next()?.admin.server,
            ]);
            let report: Value = serde_json::from_str(&ran.stdout).ok()?;
            let is_explained = |row: &Value| {
                is_failing(row) && (row["cause"].is_string() || row["opening"].is_object())
            };
            (ran.code == Some(1) && items(&report, "/webhooks").iter().any(is_explained))
                .then_some(report)
        });
        let forecasts = self.forecasts.lock().unwrap();
        let was_warned_of = |row: &Value| {
            let forecast = forecasts.get(&row["name"].to_string());
            forecast.is_some_and(|forecast| {
                ["coldStart", "coldStartUnknown", "drain"]
                    .iter()
                    .any(|field| !forecast[field].is_null())
            })
        };
        let mut failing = items(&report, "/webhooks")
            .iter()
            .filter(|row| is_failing(row));
        assert!(
            failing.any(was_warned_of),
            "check called this safe: {forecasts:?}"
        );
    }
}
