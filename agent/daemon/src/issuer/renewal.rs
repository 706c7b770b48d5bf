//! When a credential is signed again, and when one is so near its end that a person must know.

use std::time::Duration;

use unwedge_core::model::seconds_between;
use unwedge_core::timing::SKEW;

pub const EXPIRES_SOON: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// At half its lifetime, or when the clock has stepped back to before it was signed.
pub fn is_due(signed: i64, expiry: i64, now: i64) -> bool {
    seconds_between(signed, now) >= seconds_between(signed, expiry) / 2
        || seconds_between(now, signed) > SKEW
}

/// In its last 30 days, or in the last third of a lifetime so short that something must be renewing it.
pub fn is_overdue(valid_from: Option<i64>, expiry: i64, now: i64) -> bool {
    let third = valid_from.map(|from| seconds_between(from, expiry) / 3);
    seconds_between(now, expiry) < third.map_or(EXPIRES_SOON, |third| third.min(EXPIRES_SOON))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;

    #[test]
    fn a_day_long_credential_is_renewed_before_it_is_overdue_whichever_way_the_clock_steps() {
        for (now, expected) in [
            (-2 * HOUR, (true, false)),
            (-10, (false, false)),
            (11 * HOUR, (false, false)),
            (12 * HOUR, (true, false)),
            (16 * HOUR, (true, true)),
            (900 * HOUR, (true, true)),
        ] {
            assert_eq!(
                (
                    is_due(0, 24 * HOUR, now),
                    is_overdue(Some(-HOUR), 24 * HOUR, now)
                ),
                expected,
                "{now}"
            );
        }
        let month = 30 * 24 * HOUR;
        assert!(
            !is_overdue(Some(-HOUR), month, HOUR)
                && is_overdue(Some(-HOUR), month, month - 239 * HOUR)
        );
        let year = 365 * 24 * HOUR;
        assert!(
            is_overdue(Some(0), year, year - 719 * HOUR)
                && !is_overdue(Some(0), year, year - 721 * HOUR)
        );
    }
}
