//! Tables and JSON.

use unwedge_core::model::{Attribution, GUARD_NAME, Namespace};
use unwedge_daemon::log::names;
use unwedge_daemon::log::text::{escape, json_line, some_of};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// YAML escapes most controls, but not all that can reorder a terminal's text.
pub fn yaml(serialized: &str) -> String {
    serialized
        .lines()
        .map(|line| unwedge_daemon::log::text::escape(line) + "\n")
        .collect()
}

pub fn pretty_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(json_line(&serde_json::to_string_pretty(value)?))
}

pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from))
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// As in ` by alice (an upgrade)`. Empty if nothing is known.
pub fn attribution(Attribution { by, reason }: &Attribution) -> String {
    let by = by.iter().map(|by| format!(" by {by}"));
    by.chain(reason.iter().map(|reason| format!(" ({reason})")))
        .collect()
}

/// One word of a shell command, whatever it holds.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&escape(text))
        .unwrap_or_default()
        .into_owned()
}

pub fn guarded(owners: &[Namespace]) -> Option<String> {
    (!owners.is_empty()).then(|| {
        format!(
            "Guarded: the admission policy {GUARD_NAME} keeps the ServiceAccounts of {} from reverting an opening or emptying its configuration; their other changes go through. {}",
            some_of(owners.iter().map(Namespace::as_str)),
            names::UNDO
        )
    })
}
