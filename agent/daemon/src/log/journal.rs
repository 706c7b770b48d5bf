//! Decides which lines the log gets: each condition once, and the present state within the last 20 lines.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use unwedge_core::admission::lacks::Trouble;
use unwedge_core::model::{Address, Gather, Lookalike, Now, Tick, Timers, World};
use unwedge_core::plan::event::{Condition, Sign};
use unwedge_core::status::finding::{Finding, WebhookState};
use unwedge_core::timing::SETTLE;

use super::line::{Level, Line};
use super::names;
use super::problems::{Job, Unreadable};
use super::text::{plural, some_of};

/// A status line follows this many others at the latest.
const SCREEN: usize = 15;
/// And after this long.
const REMINDER: Duration = Duration::from_secs(10 * 60);
/// A warning that comes and goes faster than this is counted, not printed.
const FLAPPING: Duration = Duration::from_secs(60);

/// A backend's trouble, and whether a namespace that would help is known.
pub type Cause = (Trouble, bool);

/// Something that is so. It is printed when its subject first appears, and for each new cause. Its text may
/// change without that.
#[derive(Clone, Debug)]
pub struct Notice {
    pub subject: Subject,
    pub line: Line,
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Condition(Condition),
    Clock,
    Job(Job),
    Skipped(String),
    Unreadable(Unreadable),
}

/// Which webhooks are not well, in words. Empty if all are.
pub struct Status(String);

impl Status {
    pub fn unreadable() -> Self {
        Self("the API server cannot be read".into())
    }

    /// `is_blind` means that reads are failing.
    pub fn of(findings: &[Finding], conditions: &[Condition], is_blind: bool) -> Self {
        let mut by_state: BTreeMap<WebhookState, Vec<&str>> = BTreeMap::new();
        for finding in findings.iter().filter(|finding| finding.state.is_trouble()) {
            by_state
                .entry(finding.state)
                .or_default()
                .push(&finding.id.name);
        }
        let group = |(state, webhooks)| format!("{} {}", names::state(state), some_of(webhooks));
        let mut groups: Vec<String> = by_state.into_iter().rev().map(group).collect();
        let denying = conditions.iter().filter_map(|condition| match condition {
            Condition::Denials(name, _) => Some(name),
            _ => None,
        });
        if denying.clone().next().is_some() {
            groups.push(format!("denying {}", some_of(denying)));
        }
        let mut unenforced = Vec::new();
        for condition in conditions {
            if let Condition::Unenforced { configuration, .. } = condition {
                unenforced.push(&configuration.name);
            }
        }
        if !unenforced.is_empty() {
            groups.push(format!("not enforced {}", some_of(unenforced)));
        }
        for condition in conditions {
            groups.extend(match condition {
                Condition::FileBased(name) => Some(format!("cannot-open {name}")),
                Condition::ControllersDown(down) if down.sign != Sign::None => {
                    Some(format!("down {}", some_of(&down.names)))
                }
                Condition::Lookalike {
                    kind: Lookalike::ApiService,
                    is_attested: true,
                } => Some("an APIService fails".into()),
                Condition::Lookalike {
                    kind: Lookalike::ConversionWebhook,
                    is_attested: true,
                } => Some("a conversion webhook fails".into()),
                _ => None,
            });
        }
        let recovering = findings.iter().filter(|finding| finding.is_recovering);
        if groups.is_empty() && recovering.clone().next().is_some() {
            let names = recovering.map(|finding| &finding.id.name);
            groups.push(format!("not yet recovered {}", some_of(names)));
        }
        if is_blind {
            groups.push("it cannot see the whole cluster. Next, if the API server is overloaded: apply the FlowSchema unwedge".into());
        }
        Self(groups.join("; "))
    }
}

#[derive(Default)]
pub struct Journal {
    seen: BTreeMap<Subject, Seen>,
    lines_since_status: usize,
    last_status: Option<Tick>,
    is_troubled: bool,
    /// When that last changed.
    changed: Tick,
    /// Whether a reader of the log would think so.
    seems_troubled: bool,
    has_new_lines: bool,
    unprinted: usize,
    pending: Vec<Line>,
}

struct Seen {
    printed: Tick,
    is_standing: bool,
    causes: Vec<Cause>,
}

impl Journal {
    /// Something that happened once.
    pub fn say(&mut self, line: Line) {
        self.lines_since_status += 1;
        self.has_new_lines = true;
        self.pending.push(line);
    }

    /// The last line has said that this backend's outage is over. Its next is told afresh.
    pub fn note_end(&mut self, backend: &Address, world: &World) {
        self.seems_troubled = false;
        self.seen.retain(|subject, _| match subject {
            Subject::Condition(condition) => !condition.is_about(backend, world),
            _ => true,
        });
    }

    /// Takes all that is so now, and says what is new.
    pub fn notice(&mut self, notices: &[Notice], now: Now) {
        let mut printed = 0;
        for Notice {
            subject,
            line,
            cause,
        } in notices
        {
            let seen = self.seen.get_mut(subject);
            let mut causes = seen.as_ref().map_or(Vec::new(), |seen| seen.causes.clone());
            let new_cause = cause.filter(|cause| !causes.contains(cause));
            causes.extend(new_cause);
            let quiet_for = if line.level == Level::Info {
                REMINDER
            } else {
                FLAPPING
            };
            match seen.filter(|_| new_cause.is_none()) {
                Some(seen) if seen.is_standing => continue,
                Some(seen) if now.since(seen.printed) < quiet_for => {
                    seen.is_standing = true;
                    self.unprinted += 1;
                    continue;
                }
                _ => {}
            }
            self.seen.insert(
                subject.clone(),
                Seen {
                    printed: now.tick,
                    is_standing: true,
                    causes,
                },
            );
            if printed < SCREEN {
                printed += 1;
                self.say(line.clone());
            } else {
                self.unprinted += 1;
            }
        }
        let current: BTreeSet<&Subject> = notices.iter().map(|notice| &notice.subject).gather();
        self.seen.retain(|subject, seen| {
            seen.is_standing = current.contains(subject);
            seen.is_standing || now.since(seen.printed) < REMINDER
        });
    }

    /// Adds a status line if the last is old, has scrolled away, or is no longer true.
    pub fn conclude(&mut self, Status(troubles): Status, notices: &[Notice], now: &Timers) {
        let last = *self.last_status.get_or_insert(now.tick);
        if self.is_troubled == troubles.is_empty() {
            self.is_troubled = !self.is_troubled;
            self.changed = now.tick;
        }
        if std::mem::take(&mut self.has_new_lines) && self.is_troubled {
            self.seems_troubled = true;
        }
        let misleads =
            self.seems_troubled != self.is_troubled && now.has_lasted(self.changed, SETTLE);
        if self.lines_since_status < SCREEN && now.within(last, REMINDER) && !misleads {
            return;
        }
        let lines = || notices.iter().map(|notice| &notice.line);
        let at = |level| lines().filter(move |line| line.level == level);
        let mut worst: Vec<&Line> = at(Level::Error).chain(at(Level::Warn)).collect();
        worst.dedup_by_key(|line| &line.text);
        for line in worst.into_iter().take(3) {
            self.pending.push(Line {
                level: line.level,
                event: "still",
                text: format!("still: {}", line.text),
            });
        }
        let repeats = match std::mem::take(&mut self.unprinted) {
            0 => String::new(),
            count => format!("; {} not printed", plural(count, "line")),
        };
        self.pending.push(match troubles.as_str() {
            "" => Line::info(
                "quiet",
                format!("quiet: nothing is failing or open{repeats}"),
            ),
            _ => Line::warn("status", format!("status: {troubles}{repeats}")),
        });
        self.lines_since_status = 0;
        self.last_status = Some(now.tick);
        self.seems_troubled = self.is_troubled;
    }

    /// The lines to print.
    pub fn take(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.pending)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn notice(key: &str, line: Line) -> Notice {
        Notice {
            subject: Subject::Condition(Condition::FileBased(key.into())),
            line,
            cause: None,
        }
    }

    fn pass(journal: &mut Journal, seconds: u64, open: bool, notices: &[Notice]) -> Vec<String> {
        let now = Now::default().plus(Duration::from_secs(seconds));
        journal.notice(notices, now);
        journal.conclude(
            Status(if open { "open hook" } else { "" }.into()),
            notices,
            &Timers::at(now),
        );
        journal.take().into_iter().map(|line| line.text).collect()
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
        let mut journal = Journal::default();
        let flapping = [notice("k", Line::warn("test", "trouble"))];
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
        let mut journal = Journal::default();
        let mut log = Vec::new();
        journal.say(Line::warn("test", "opened hook"));
        for second in 0..200 {
            let noise: Vec<Notice> = (0..second % 30)
                .map(|n| notice(&format!("{second} {n}"), Line::info("test", "noise")))
                .collect();
            log.extend(pass(&mut journal, second, true, &noise));
            assert!(
                log.iter().rev().take(20).any(|line| line.contains("hook")),
                "{log:?}"
            );
        }
    }

    #[test]
    fn what_several_webhooks_share_is_repeated_once() {
        let mut journal = Journal::default();
        let notices = ["a", "a", "a", "b"].map(|key| notice(key, Line::warn("test", key)));
        pass(&mut journal, 0, true, &notices);
        assert_eq!(
            pass(&mut journal, 600, true, &notices),
            ["still: a", "still: b", "status: open hook"]
        );
    }

    #[test]
    fn the_last_word_on_trouble_is_true() {
        let mut journal = Journal::default();
        let trouble = [notice("k", Line::warn("test", "trouble"))];
        pass(&mut journal, 0, true, &trouble);
        pass(&mut journal, 1, false, &[]);
        assert_eq!(
            pass(&mut journal, 6, false, &[]),
            ["quiet: nothing is failing or open"]
        );

        // Its return is too soon to be printed again, but the log must not be left saying "quiet".
        assert_eq!(pass(&mut journal, 7, true, &trouble), [""; 0]);
        assert_eq!(
            pass(&mut journal, 12, true, &trouble),
            ["still: trouble", "status: open hook; 1 line not printed"]
        );
    }
}
