//! Whom the server takes a dry run for.

use std::cell::RefCell;

use unwedge_core::model::User;
use unwedge_kube::{Api, ApiError};

use crate::review;

/// What the server says when we pose as each user, or as nobody else.
#[derive(Default)]
pub struct Senders(RefCell<Vec<(Option<User>, Option<User>)>>);

impl Senders {
    pub async fn own(&self, api: &impl Api) -> Result<Option<User>, ApiError> {
        Ok(self
            .taken_for(api, None)
            .await?
            .or_else(|| review::subject(api)))
    }

    pub async fn can_pose_as(&self, api: &impl Api, user: &User) -> Result<bool, ApiError> {
        let taken_for = self.taken_for(api, Some(user)).await?;
        Ok(taken_for.is_some_and(|seen| seen.name == user.name))
    }

    async fn taken_for(
        &self,
        api: &impl Api,
        user: Option<&User>,
    ) -> Result<Option<User>, ApiError> {
        if let Some((_, known)) = self
            .0
            .borrow()
            .iter()
            .find(|(asked, _)| asked.as_ref() == user)
        {
            return Ok(known.clone());
        }
        let seen = match review::user(api, user).await {
            Err(error) if error.is_transient() => return Err(error),
            // A server before 1.28 cannot say.
            Err(ApiError::NotFound(_)) => user.cloned(),
            answer => answer.unwrap_or_default(),
        };
        self.0.borrow_mut().push((user.cloned(), seen.clone()));
        Ok(seen)
    }
}
