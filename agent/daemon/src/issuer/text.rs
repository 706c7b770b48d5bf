//! The issuer's log.

use std::fmt::Display;

use unwedge_kube::text::rfc3339;

use crate::log::line::Line;

pub fn issued(expiry: i64, has_new_authority: bool) -> Line {
    let by = if has_new_authority {
        " from the new CA"
    } else {
        ""
    };
    Line::info(
        "issued",
        format!("issued a credential{by}, valid until {}", rfc3339(expiry)),
    )
}

pub fn cannot_issue(cause: &dyn Display) -> Line {
    Line::warn(
        "cannot-issue",
        format!("cannot issue a credential: {cause}; retrying"),
    )
}

pub fn unconfined(cause: &dyn Display) -> Line {
    Line::error(
        "cannot-issue",
        format!(
            "cannot forbid itself sockets, and so will not read the CA: {cause}. Next: use talos-patch --secrets instead"
        ),
    )
}
