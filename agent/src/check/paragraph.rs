//! A heading with labelled fields, within 100 columns.

use anstyle::{AnsiColor, Style};
use unwedge_daemon::log::steps::Steps;
use unwedge_daemon::log::text::escape;

const WIDTH: usize = 100;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const PLAIN: Style = Style::new();

/// Text that is safe to print: all that comes in is escaped before any colour is added.
pub struct Page {
    pub text: String,
    pub has_colour: bool,
}

impl Page {
    pub fn heading(&mut self, style: Style, text: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.wrapped(style, "", text);
    }

    pub fn note(&mut self, text: &str) {
        self.wrapped(PLAIN, "", text);
    }

    pub fn field(&mut self, label: &str, text: impl AsRef<str>) {
        self.wrapped(
            PLAIN,
            &format!("  {:12}", format!("{label}:")),
            text.as_ref(),
        );
    }

    /// Each command has a line of its own, so that it can be pasted.
    pub fn steps(&mut self, steps: &Steps) {
        let mut start = format!("  {:12}", "Next:");
        let mut take_start = || std::mem::replace(&mut start, " ".repeat(14));
        for (words, command) in &steps.0 {
            if !words.is_empty() {
                let colon = if command.is_empty() { "" } else { ":" };
                self.wrapped(PLAIN, &take_start(), &format!("{words}{colon}"));
            }
            if !command.is_empty() {
                self.unwrapped(&(take_start() + command));
            }
        }
    }

    /// For what must stay on one line, as a command or a row does.
    pub fn unwrapped(&mut self, text: &str) {
        self.text += &escape(text);
        self.text.push('\n');
    }

    fn wrapped(&mut self, style: Style, start: &str, text: &str) {
        let style = if self.has_colour { style } else { PLAIN };
        let indent = " ".repeat(start.len().max(2));
        let options = textwrap::Options::new(WIDTH)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(start)
            .subsequent_indent(&indent);
        for line in textwrap::wrap(&escape(text), options) {
            self.text += &format!("{style}{line}{style:#}\n");
        }
    }
}
