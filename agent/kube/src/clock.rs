//! How far the API server's clock is ahead of ours, by the `Date` of its replies.

use std::cell::Cell;

/// In milliseconds.
#[derive(Default)]
pub struct ClockOffset(Cell<Option<i64>>);

impl ClockOffset {
    /// `None` until a reply has had a date.
    pub fn get(&self) -> Option<i64> {
        self.0.get()
    }

    /// A date is cut to the second, and was taken at some moment between our two times. So it only bounds the
    /// offset, and a clock that is right is never corrected.
    pub fn note(&self, date: i64, sent: i64, received: i64) {
        let (least, most) = (date - received, date + 999 - sent);
        let fitting = self.get().filter(|known| (least..=most).contains(known));
        self.0.set(Some(fitting.unwrap_or(0).min(most).max(least)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_closes_in_on_a_wrong_clock_and_leaves_a_right_one_alone() {
        let offset = ClockOffset::default();
        for truth in [0, 3 * 3_600_000, 0, -3 * 3_600_000 - 400, 0] {
            for sent in (1_000_000_000..).step_by(137).take(30) {
                offset.note((sent + 2 + truth) / 1000 * 1000, sent, sent + 5);
                assert!((offset.get().unwrap() - truth).abs() <= 1005);
            }
            let error = offset.get().unwrap() - truth;
            assert!(error.abs() < 140 && (truth != 0 || error == 0), "{error}");
        }
    }
}
