//! Calls the webhooks that a write matches. It shares no code with the agent's reading of rules.
//!
//! Of an exemption it evaluates only the list of namespaces and the API server's own slice; the lab tests
//! the rest on the real server.

use serde_json::Value;
use unwedge_kube::ApiError;

use crate::{
    cluster::Cluster,
    objects::{condition, exempted, items, text},
    server::status,
};

pub struct Write<'a> {
    pub operation: &'a str,
    pub resource: &'a str,
    pub namespace: &'a str,
}

impl Cluster {
    /// Returns how many webhooks answered. The first failure hides all later webhooks.
    pub fn admit(&self, node: usize, write: &Write) -> Result<usize, ApiError> {
        let mut answers = 0;
        for configuration in self.configurations() {
            for webhook in items(&configuration.value["webhooks"])
                .iter()
                .filter(|webhook| is_called(webhook, write))
            {
                if self.is_reachable(node, text(webhook, "/clientConfig/service/namespace")) {
                    answers += 1;
                } else if webhook["failurePolicy"] != "Ignore" {
                    let name = text(webhook, "/name");
                    let error = format!(
                        "failed calling webhook \"{name}\": failed to call webhook: connection refused"
                    );
                    self.log(
                        node,
                        format!("Failed calling webhook, failing closed {name}: {error}"),
                    );
                    return Err(status(500, &format!("Internal error occurred: {error}")));
                }
            }
        }
        Ok(answers)
    }
}

fn is_called(webhook: &Value, write: &Write) -> bool {
    let lists = |list: &Value, word: &str| items(list).iter().any(|listed| listed == word);
    let matches = |rule: &Value| {
        lists(&rule["operations"], write.operation) && lists(&rule["resources"], write.resource)
    };
    let selects = |requirement: &Value| {
        lists(&requirement["values"], write.namespace) == (requirement["operator"] == "In")
    };
    let is_by_api_server = (write.namespace, write.resource) == ("default", "endpointslices");
    items(&webhook["rules"]).iter().any(matches)
        && items(&webhook["namespaceSelector"]["matchExpressions"])
            .iter()
            .all(selects)
        && condition(webhook).is_none_or(|expression| {
            expression != "false"
                && !is_by_api_server
                && !exempted(expression).contains(&write.namespace)
        })
}
