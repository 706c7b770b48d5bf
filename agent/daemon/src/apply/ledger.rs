//! The ledger. It exists only while it has something to say.

use serde_json::json;
use unwedge_core::model::{Configuration, LEDGER_ANNOTATION, LEDGER_NAME, Ledger};
use unwedge_core::plan::write::WriteError;
use unwedge_kube::Api;

use super::configuration::{create_empty, remove, set_annotation};
use crate::resources::configurations::LEDGER_KIND;

pub async fn store(
    api: &impl Api,
    stored: Option<&Configuration>,
    ledger: &Ledger,
) -> Result<(), WriteError> {
    let text = json!(ledger).to_string();
    match stored {
        None => {
            create_empty(
                api,
                LEDGER_KIND,
                LEDGER_NAME,
                json!({LEDGER_ANNOTATION: text}),
            )
            .await
        }
        Some(stored) if ledger.is_empty() => remove(api, stored).await,
        Some(stored) => set_annotation(api, stored, LEDGER_ANNOTATION, &text).await,
    }
}
