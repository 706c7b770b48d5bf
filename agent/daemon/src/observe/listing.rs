//! Lists that say whether they are whole.

use std::ops::ControlFlow;

use serde::de::DeserializeOwned;
use unwedge_core::model::Listing;
use unwedge_kube::{Api, ApiError, Request};

/// Visits a list. `keep` says whether it had room for the object. Returns whether none was left out.
pub async fn visit<T: DeserializeOwned>(
    api: &impl Api,
    list: Request,
    page_size: usize,
    mut keep: impl FnMut(T) -> bool,
) -> Result<bool, ApiError> {
    let mut has_all = true;
    let unparsed = api.each_until(list, page_size, |object| {
        has_all &= keep(object);
        ControlFlow::Continue(())
    });
    Ok(unparsed.await? == 0 && has_all)
}

/// For what a role may go without.
pub fn optional<T>(read: Result<Listing<T>, ApiError>) -> Result<Listing<T>, ApiError> {
    match read {
        Err(ApiError::Forbidden(_)) => Ok(Listing::Forbidden),
        other => other,
    }
}
