//! Tables and JSON.

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Serialized JSON in ASCII, with a line end. JSON itself lets some terminal controls through.
pub fn json(serialized: &str) -> String {
    let mut ascii = String::with_capacity(serialized.len() + 1);
    for unit in serialized.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => ascii.push_str(&format!("\\u{unit:04x}")),
        }
    }
    ascii + "\n"
}

/// YAML escapes most controls, but not all that can reorder a terminal's text.
pub fn yaml(serialized: &str) -> String {
    serialized
        .lines()
        .map(|line| super::text::escape(line) + "\n")
        .collect()
}

pub fn pretty_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(json(&serde_json::to_string_pretty(value)?))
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
