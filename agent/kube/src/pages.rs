//! Lists in pages that shrink, so that no object can make one unreadable.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::ApiError;
use crate::request::Request;
use crate::text::clip;

const MOST_PAGES: usize = 10_000;
/// A page of one object may be as large as any reply.
const PAGE_LIMIT: usize = 2 << 20;
const MOST_SKIPPED: usize = 20;

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    pub metadata: PageMeta,
    /// It may be null but not absent: a reply without it is no empty list.
    #[serde(deserialize_with = "Option::deserialize")]
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMeta {
    pub r#continue: String,
    pub resource_version: String,
}

pub(crate) struct Pages {
    list: Request,
    usual_size: usize,
    size: usize,
    /// Empty for the first page, and `None` after the last.
    token: Option<String>,
    count: usize,
}

impl Pages {
    pub fn of(list: Request, size: usize) -> Self {
        Self {
            list,
            usual_size: size,
            size,
            token: Some(String::new()),
            count: 0,
        }
    }

    /// For the next page, if there is one.
    pub fn request(&mut self) -> Result<Option<Request>, ApiError> {
        let Some(token) = &self.token else {
            return Ok(None);
        };
        self.count += 1;
        if self.count > MOST_PAGES {
            return Err(ApiError::Reply(format!(
                "a list has more than {MOST_PAGES} pages"
            )));
        }
        let mut request = self.list.clone().with("limit", &self.size.to_string());
        if !token.is_empty() {
            request = request.with("continue", token);
        }
        if self.size > 1 {
            request.reply_limit = PAGE_LIMIT;
        }
        Ok(Some(request))
    }

    /// A page that was too large has none, and is asked for again in parts.
    pub fn items<'a>(
        &mut self,
        reply: &'a Result<Vec<u8>, ApiError>,
    ) -> Result<Vec<&'a RawValue>, ApiError> {
        let body = match reply {
            Ok(body) => body,
            Err(ApiError::TooLarge(_)) if self.size > 1 => {
                self.size = self.size.div_ceil(8);
                return Ok(Vec::new());
            }
            Err(error) => return Err(error.clone()),
        };
        if body.len() < PAGE_LIMIT / 4 {
            self.size = self.usual_size.min(self.size * 2);
        }
        let page: Page<&RawValue> = serde_json::from_slice(body)?;
        self.token = Some(page.metadata.r#continue).filter(|token| !token.is_empty());
        Ok(page.items.unwrap_or_default())
    }

    /// A tenant's object must not hide the others. Any other that cannot be read is an error.
    pub fn skip(
        &self,
        item: &RawValue,
        error: serde_json::Error,
        skipped: &Skipped,
    ) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Named {
            metadata: Name,
        }
        #[derive(Deserialize)]
        struct Name {
            namespace: String,
            name: String,
        }
        let Ok(Named {
            metadata: Name { namespace, name },
        }) = serde_json::from_slice(item.get().as_bytes())
        else {
            return Err(error.into());
        };
        let path = self.list.path.split('?').next().unwrap_or_default();
        let resource = path.rsplit('/').next().unwrap_or_default();
        skipped.note(&format!(
            "{namespace}/{name} among the {resource}, which cannot be read: {error}"
        ));
        Ok(())
    }
}

/// The first few things that were left out, in words.
#[derive(Default)]
pub struct Skipped(RefCell<BTreeSet<String>>);

impl Skipped {
    pub fn note(&self, what: &str) {
        let mut all = self.0.borrow_mut();
        if all.len() < MOST_SKIPPED {
            all.insert(clip(what, 400));
        }
    }

    /// Those since the last call.
    pub fn take(&self) -> BTreeSet<String> {
        self.0.take()
    }
}
