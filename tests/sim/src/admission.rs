//! Calls the webhooks that a write matches. It shares no code with the agent's reading of rules.
//!
//! Of an exemption it evaluates only the list of namespaces and the API server's own slice; the lab tests
//! the rest on the real server.

use std::rc::Rc;

use serde_json::Value;
use unwedge_core::model::Probe;
use unwedge_kube::ApiError;

use crate::backend::Backend;
use crate::cluster::Cluster;
use crate::objects::{condition, exempted, items, text};
use crate::server::status;

const CONTROLLER: &str = "system:serviceaccount:kube-system:controller";

#[derive(Clone, Copy, PartialEq)]
pub struct Write<'a> {
    pub operation: &'a str,
    pub resource: &'a str,
    pub namespace: &'a str,
    pub by: &'a str,
}

impl<'a> Write<'a> {
    pub const API_ENDPOINTS: Self = Self {
        by: "system:apiserver",
        ..Self::update("endpointslices", "default")
    };

    /// By a controller.
    pub const fn create(resource: &'a str, namespace: &'a str) -> Self {
        Self {
            operation: "CREATE",
            resource,
            namespace,
            by: CONTROLLER,
        }
    }

    pub const fn update(resource: &'a str, namespace: &'a str) -> Self {
        Self {
            operation: "UPDATE",
            ..Self::create(resource, namespace)
        }
    }
}

impl Cluster {
    /// Returns how many webhooks answered. The first failure hides all later webhooks.
    pub fn admit(&self, node: usize, write: &Write) -> Result<usize, ApiError> {
        let (answers, failed) = self.call_webhooks(node, write);
        let Some(webhook) = failed else {
            return match self.exceeds_quota(write) {
                true => Err(status(403, "pods is forbidden: exceeded quota")),
                false => Ok(answers),
            };
        };
        let [name, namespace, service] = [
            "/name",
            "/clientConfig/service/namespace",
            "/clientConfig/service/name",
        ]
        .map(|field| text(&webhook, field));
        let cause = self.backend(namespace).map(|one| one.error.get());
        let error = format!(
            "failed calling webhook \"{name}\": failed to call webhook: Post \"https://{service}.{namespace}.svc:443/?timeout=10s\": {}",
            cause.flatten().unwrap_or("connection refused")
        );
        self.log(
            node,
            format!("Failed calling webhook, failing closed {name}: {error}"),
        );
        let error = format!("Internal error occurred: {error}");
        self.audit(node, write, &error);
        if *write == Write::API_ENDPOINTS {
            let message = format!("unable to sync kubernetes service: {error}");
            self.log_from("controller.go", node, message);
        }
        Err(status(500, &error))
    }

    /// Without a trace in any log.
    pub fn would_admit(&self, write: &Write) -> bool {
        !self.exceeds_quota(write) && self.call_webhooks(0, write).1.is_none()
    }

    fn exceeds_quota(&self, write: &Write) -> bool {
        let is_over = |backend: Rc<Backend>| backend.is_over_quota.get();
        (write.operation, write.resource) == ("CREATE", "pods")
            && self.backend(write.namespace).is_some_and(is_over)
    }

    /// How many answered, and the one that refused the write by failing.
    fn call_webhooks(&self, node: usize, write: &Write) -> (usize, Option<Value>) {
        let mut answers = 0;
        for configuration in self.configurations() {
            for webhook in items(&configuration.value["webhooks"])
                .iter()
                .filter(|webhook| covers(webhook, write) && !is_exempted(webhook, write))
            {
                let namespace = text(webhook, "/clientConfig/service/namespace");
                // One that fails open still makes its caller run out of time.
                let hangs = |backend: Rc<Backend>| *backend.probe.borrow() == Some(Probe::Hangs);
                if self.is_reachable(node, namespace) {
                    answers += 1;
                } else if webhook["failurePolicy"] != "Ignore"
                    || self.backend(namespace).is_some_and(hangs)
                {
                    return (answers, Some(webhook.clone()));
                }
            }
        }
        (answers, None)
    }
}

/// By its owner's rules and namespace selector.
pub fn covers(webhook: &Value, write: &Write) -> bool {
    let lists = |list: &Value, word: &str| items(list).iter().any(|listed| listed == word);
    let matches = |rule: &Value| {
        lists(&rule["operations"], write.operation) && lists(&rule["resources"], write.resource)
    };
    let selects = |requirement: &Value| {
        lists(&requirement["values"], write.namespace) == (requirement["operator"] == "In")
    };
    items(&webhook["rules"]).iter().any(matches)
        && items(&webhook["namespaceSelector"]["matchExpressions"])
            .iter()
            .all(selects)
}

fn is_exempted(webhook: &Value, write: &Write) -> bool {
    condition(webhook).is_some_and(|expression| {
        expression == "false"
            || *write == Write::API_ENDPOINTS
            || exempted(expression).contains(&write.namespace)
    })
}
