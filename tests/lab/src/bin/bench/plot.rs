//! The recovery times as a bar chart.

use std::fmt::Write;

const LEFT: f64 = 190.0;
const WIDTH: f64 = 380.0;
const COLOURS: [&str; 2] = ["#1f6fb2", "#a9c7e3"];

/// Each row is an outage, a remedy, and the medians of: the API's endpoints, the end, and forbidden pods.
pub fn svg(rows: &[(u64, &str, [f64; 3])]) -> String {
    let longest = rows
        .iter()
        .map(|(_, _, [_, all, _])| *all)
        .fold(1.0, f64::max);
    let height = 70 + rows.len() * 44;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n<text x='750' y='26' text-anchor='end'>forbidden pods let in</text>\n"
    );
    for (index, legend) in ["the API has endpoints", "enforced, and all is back"]
        .into_iter()
        .enumerate()
    {
        let x = LEFT + 190.0 * index as f64;
        writeln!(
            svg,
            "<rect x='{x}' y='14' width='14' height='14' fill='{}'/><text x='{}' y='26'>{legend}</text>",
            COLOURS[index],
            x + 20.0
        )
        .unwrap();
    }
    for (index, (outage, remedy, [endpoints, all, admitted])) in rows.iter().enumerate() {
        let y = 50 + index * 44;
        writeln!(svg, "<text x='10' y='{0}'>{outage} s outage: {remedy}</text><text x='750' y='{0}' text-anchor='end'>{admitted}</text>", y + 20).unwrap();
        for (bar, seconds) in [endpoints, all].into_iter().enumerate() {
            let (y, width) = (y + bar * 16, seconds / longest * WIDTH);
            writeln!(
                svg,
                "<rect x='{LEFT}' y='{y}' width='{width:.1}' height='14' fill='{}'/>",
                COLOURS[bar]
            )
            .unwrap();
            writeln!(
                svg,
                "<text x='{:.1}' y='{}'>{seconds:.1} s</text>",
                LEFT + width + 6.0,
                y + 12
            )
            .unwrap();
        }
    }
    svg + "</svg>\n"
}
