//! One write that the API server took.

use std::rc::Rc;

use unwedge_core::model::User;

const COMPONENTS: [&str; 4] = [
    "system:apiserver",
    "system:kube-",
    "system:node:",
    "system:serviceaccount:kube-system:",
];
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

    /// What a cluster does by itself.
    pub fn is_routine(&self) -> bool {
        self.is_churn() || self.operation != "CONNECT" && self.writer.is_component()
    }

    pub fn is_churn(&self) -> bool {
        let is_program = match &self.writer.user {
            Some(user) => {
                self.writer.is_component() || user.name.starts_with("system:serviceaccount:")
            }
            None => true,
        };
        is_program && (&*self.subresource == "status" || CHURN.contains(&&*self.object.resource))
    }
}

impl Writer {
    fn is_component(&self) -> bool {
        match (&self.user, &self.manager) {
            (Some(user), _) => COMPONENTS.iter().any(|start| user.name.starts_with(start)),
            (None, Some(manager)) => COMPONENT_MANAGERS.contains(&manager.as_str()),
            (None, None) => false,
        }
    }
}
