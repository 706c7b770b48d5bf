//! One write that the API server took.

use std::rc::Rc;
use unwedge_daemon::resources::history;

use unwedge_core::model::User;

const COMPONENTS: [&str; 4] = [
    "system:apiserver",
    "system:kube-",
    "system:node:",
    "system:serviceaccount:kube-system:",
];
const AGENT: &str = "unwedge";
const COMPONENT_MANAGERS: [&str; 4] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
];
/// Programs write these all the time.
const CHURN: [&str; 6] = [
    "leases",
    "events",
    "endpoints",
    "endpointslices",
    "tokenreviews",
    "subjectaccessreviews",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AdmittedWrite {
    /// It passed admission between these two, in Unix microseconds.
    pub from: i64,
    pub to: i64,
    pub object: ObjectId,
    pub version: Rc<str>,
    /// Empty for the object itself.
    pub subresource: Rc<str>,
    /// As the audit log has it, such as `patch`.
    pub verb: Rc<str>,
    /// As admission has it, such as `UPDATE`.
    pub operation: &'static str,
    pub writer: Rc<Writer>,
    /// It is outside the system's and the recovery namespaces, so a tenant may be able to edit the object.
    pub is_tenants: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub group: Rc<str>,
    pub resource: Rc<str>,
    pub namespace: Option<Rc<str>>,
    /// `None` where the server made it up, and for a whole collection.
    pub name: Option<Rc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Writer {
    /// Whom admission saw. Only an audit log has it.
    pub user: Option<User>,
    /// Who posed as that user.
    pub impersonator: Option<String>,
    /// The program, by its own word.
    pub manager: Option<String>,
}

impl AdmittedWrite {
    /// As in `pods/status`.
    pub fn resource(&self) -> String {
        match &*self.subresource {
            "" => self.object.resource.to_string(),
            subresource => format!("{}/{subresource}", self.object.resource),
        }
    }

    /// As admission has it: a Namespace is in itself.
    pub fn namespace(&self) -> Option<&str> {
        match &*self.object.resource {
            "namespaces" if self.object.group.is_empty() => self.object.name.as_deref(),
            _ => self.object.namespace.as_deref(),
        }
    }

    /// Nothing shows it but the object's `managedFields`, and a tenant may have written those.
    pub fn may_be_forged(&self) -> bool {
        self.is_tenants && self.writer.user.is_none() && self.operation == "UPDATE"
    }

    /// What a cluster does by itself.
    pub fn is_routine(&self) -> bool {
        self.is_churn() || self.operation != "CONNECT" && self.is_by_component()
    }

    pub fn is_churn(&self) -> bool {
        let is_program = match &self.writer.user {
            Some(user) => self.is_by_component() || user.name.starts_with("system:serviceaccount:"),
            None => !self.is_tenants,
        };
        let is_the_history = !self.is_tenants
            && self.object.name.as_deref() == Some(history::NAME)
            && &*self.object.resource == "configmaps";
        is_the_history
            || is_program
                && (&*self.subresource == "status" || CHURN.contains(&&*self.object.resource))
    }

    /// Whether it may have carried what a person or a tenant wrote, as a controller's pod does.
    pub fn needs_a_trial(&self) -> bool {
        let stores_an_object = self.operation != "DELETE" && self.subresource.is_empty();
        let is_review = self.object.resource.ends_with("reviews");
        let is_systems = self.is_by_component() && (self.is_churn() || !stores_an_object);
        !is_review && !(self.is_routine() && (!self.is_tenants || is_systems))
    }

    fn is_by_component(&self) -> bool {
        match (&self.writer.user, &self.writer.manager) {
            (Some(user), _) => {
                user.name == AGENT || COMPONENTS.iter().any(|start| user.name.starts_with(start))
            }
            (None, Some(manager)) => {
                !self.is_tenants && COMPONENT_MANAGERS.contains(&manager.as_str())
            }
            (None, None) => false,
        }
    }
}
