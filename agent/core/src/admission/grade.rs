//! How well it is shown that a webhook blocks a need. The grade alone decides whether and when to open, and
//! what that may be called.

use std::time::Duration;

use super::blockage::Blockage;

/// A webhook that only matches a write has no grade, and is never opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// Nothing shows that its backend waits, but the control plane makes this write for itself.
    ControlPlane,
    /// Its backend may wait for this write, and no audit log can tell.
    Possible,
    /// A complete listing shows an object missing or out of date, and this write would mend it.
    Inferred,
    /// The API server or a controller says that this very write was refused.
    Seen,
}

impl Grade {
    pub fn is_deadlock(self) -> bool {
        self >= Self::Inferred
    }

    /// For how long the probe must have failed.
    pub fn wait(self, hold: Duration) -> Duration {
        // One probe makes a streak of no length.
        let two_probes = Duration::from_millis(1);
        match self {
            Self::Seen | Self::Inferred => two_probes,
            Self::Possible | Self::ControlPlane => hold.max(two_probes),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocked {
    pub blockage: Blockage,
    pub grade: Grade,
}
