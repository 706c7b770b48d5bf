//! Standard output and error. A closed one is no reason to stop half-way through a change.

use std::io::{ErrorKind, Write};

use crate::text::escape;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

pub fn line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", escape(text));
}

pub fn complain(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escape(text));
}

/// Text that holds nothing from a cluster, and that is useless unless written whole.
pub fn document(text: &str) -> Result<(), String> {
    match std::io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| std::io::stdout().flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

/// Prints serialized JSON in ASCII, because JSON itself lets some terminal controls through.
pub fn json(serialized: &str) -> Result<(), String> {
    let mut ascii = String::with_capacity(serialized.len() + 1);
    for unit in serialized.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    document(&(ascii + "\n"))
}

pub fn pretty_json(value: &impl serde::Serialize) -> Result<(), String> {
    json(&serde_json::to_string_pretty(value).map_err(|error| error.to_string())?)
}

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<[String; N]> = std::iter::once(heading.map(String::from))
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    for row in rows {
        let cells: Vec<String> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        line(cells.join("  ").trim_end());
    }
}
