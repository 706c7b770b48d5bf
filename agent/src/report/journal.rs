//! Decides which lines the log gets: each condition once, and the present state within the last 20 lines.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    decide::{Finding, Level, Notice, State},
    model::{Now, Tick},
    text::{plural, some_of},
};

const REMINDER: Duration = Duration::from_secs(600);
/// A warning that comes and goes faster than this is counted, not printed.
const FLAPPING: Duration = Duration::from_secs(60);
/// A status line follows this many others at the latest.
const SCREEN: usize = 15;
/// A change that no other line tells of must last this long to get a status line.
const SETTLED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Journal {
    seen: BTreeMap<String, Seen>,
    lines_since_status: usize,
    last_status: Option<Tick>,
    /// Whether there is trouble, and since when that has been so.
    troubled: (bool, Tick),
    /// Whether a reader of the log would think so.
    told_trouble: bool,
    unprinted: usize,
    pending: Vec<(Level, String)>,
}

struct Seen {
    printed: Tick,
    standing: bool,
}

impl Journal {
    /// Something that happened once.
    pub fn say(&mut self, level: Level, text: String) {
        self.lines_since_status += 1;
        self.pending.push((level, text));
    }

    /// Takes all conditions that hold now, and says those that are new.
    pub fn notice(&mut self, notices: &[Notice], now: Now) {
        let mut budget = SCREEN;
        for notice in notices {
            let quiet_for = if notice.level == Level::Info {
                REMINDER
            } else {
                FLAPPING
            };
            let seen = self.seen.get_mut(&notice.key);
            if let Some(seen) =
                seen.filter(|seen| seen.standing || now.since(seen.printed) < quiet_for)
            {
                self.unprinted += usize::from(!std::mem::replace(&mut seen.standing, true));
                continue;
            }
            self.seen.insert(
                notice.key.clone(),
                Seen {
                    printed: now.tick,
                    standing: true,
                },
            );
            match budget.checked_sub(1) {
                Some(left) => {
                    budget = left;
                    self.say(notice.level, notice.text.clone());
                }
                None => self.unprinted += 1,
            }
        }
        let current: std::collections::BTreeSet<&str> =
            notices.iter().map(|notice| notice.key.as_str()).collect();
        self.seen.retain(|key, seen| {
            seen.standing = current.contains(key.as_str());
            seen.standing || now.since(seen.printed) < REMINDER
        });
    }

    /// Adds a status line if the last is old, has scrolled away, or is no longer true. `findings` is `None`
    /// while the API server cannot be read.
    pub fn conclude(&mut self, findings: Option<&[Finding]>, notices: &[Notice], now: Now) {
        let troubles = findings.map_or("the API server cannot be read".into(), troubles);
        let last = *self.last_status.get_or_insert(now.tick);
        let troubled = !troubles.is_empty();
        if troubled != self.troubled.0 {
            self.troubled = (troubled, now.tick);
        }
        if !self.pending.is_empty() && (troubled || notices.iter().any(Notice::is_recovery)) {
            self.told_trouble = troubled;
        }
        let misleads = self.is_outdated() && now.since(self.troubled.1) >= SETTLED;
        if self.lines_since_status < SCREEN && now.since(last) < REMINDER && !misleads {
            return;
        }
        let mut worst: Vec<&Notice> = notices
            .iter()
            .filter(|notice| notice.level > Level::Info)
            .collect();
        worst.sort_by_key(|notice| std::cmp::Reverse(notice.level));
        for notice in worst.into_iter().take(3) {
            self.say(notice.level, format!("still: {}", notice.text));
        }
        let repeats = match std::mem::take(&mut self.unprinted) {
            0 => String::new(),
            count => format!("; {} not printed", plural(count, "line")),
        };
        match troubles.as_str() {
            "" => self.say(
                Level::Info,
                format!("quiet: nothing is failing or open{repeats}"),
            ),
            _ => self.say(Level::Warn, format!("status: {troubles}{repeats}")),
        }
        (self.lines_since_status, self.last_status) = (0, Some(now.tick));
        self.told_trouble = troubled;
    }

    /// Trouble has begun or ended, and no line has said so yet.
    pub fn is_outdated(&self) -> bool {
        self.told_trouble != self.troubled.0
    }

    /// The lines to print.
    pub fn take(&mut self) -> Vec<(Level, String)> {
        std::mem::take(&mut self.pending)
    }
}

fn troubles(findings: &[Finding]) -> String {
    let group = |state: State| {
        let names = some_of(
            findings
                .iter()
                .filter(|finding| finding.state == state)
                .map(|finding| &finding.id.name),
        );
        (!names.is_empty()).then(|| format!("{} {names}", state.word()))
    };
    State::ALL
        .into_iter()
        .rev()
        .filter(|state| state.is_trouble())
        .filter_map(group)
        .collect::<Vec<_>>()
        .join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, WebhookId};

    fn at(seconds: u64) -> Now {
        Now::default().plus(Duration::from_secs(seconds))
    }

    fn pass(journal: &mut Journal, seconds: u64, open: bool, notices: &[Notice]) -> Vec<String> {
        let id = WebhookId {
            kind: Kind::Validating,
            configuration: "c".into(),
            name: "hook".into(),
        };
        let finding = open.then(|| Finding {
            id,
            state: State::Open,
            reason: String::new(),
            opening: None,
        });
        journal.notice(notices, at(seconds));
        journal.conclude(Some(finding.as_slice()), notices, at(seconds));
        journal.take().into_iter().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_quiet_agent_says_so_every_ten_minutes() {
        let mut journal = Journal::default();
        let said: Vec<u64> = (0..1300)
            .filter(|second| !pass(&mut journal, *second, false, &[]).is_empty())
            .collect();
        assert_eq!(said, [600, 1200]);
    }

    #[test]
    fn repeats_are_counted_not_printed() {
        let (mut journal, flapping) = (
            Journal::default(),
            [Notice::new(Level::Warn, "k", "trouble")],
        );
        let lines: Vec<String> = (0..20)
            .flat_map(|s| pass(&mut journal, s, false, &flapping[..(s as usize + 1) % 2]))
            .collect();
        assert_eq!(lines, ["trouble"]);
        assert_eq!(
            pass(&mut journal, 600, false, &[]),
            ["quiet: nothing is failing or open; 9 lines not printed"]
        );
    }

    #[test]
    fn the_last_twenty_lines_always_name_what_is_open() {
        let (mut journal, mut log) = (Journal::default(), vec!["opened hook".to_owned()]);
        journal.say(Level::Warn, log[0].clone());
        for second in 0..200 {
            let noise: Vec<Notice> = (0..second % 30)
                .map(|n| Notice::new(Level::Info, format!("{second} {n}"), "noise"))
                .collect();
            log.extend(pass(&mut journal, second, true, &noise));
            assert!(
                log.iter().rev().take(20).any(|line| line.contains("hook")),
                "{log:?}"
            );
        }
    }

    #[test]
    fn the_last_word_on_trouble_is_true() {
        let mut journal = Journal::default();
        pass(
            &mut journal,
            0,
            true,
            &[Notice::new(Level::Warn, "k", "trouble")],
        );
        pass(&mut journal, 1, false, &[]);
        assert_eq!(
            pass(&mut journal, 6, false, &[]),
            ["quiet: nothing is failing or open"]
        );

        // Its return is too soon to be printed again, but the log must not be left saying "quiet".
        let again = [Notice::new(Level::Warn, "k", "trouble")];
        assert_eq!(pass(&mut journal, 7, true, &again), [""; 0]);
        assert_eq!(
            pass(&mut journal, 12, true, &again),
            ["still: trouble", "status: open hook; 1 line not printed"]
        );
    }
}
