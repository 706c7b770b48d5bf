//! What a policy asks of its webhooks, whichever its kind.

use serde_json::Value;
use unwedge_core::model::{MatchCondition, NAME_LABEL, Requirement, Selector};

use super::{cel, classic};
use crate::json::optional;

pub struct Policy {
    pub kind: String,
    /// With its namespace, if it has one.
    pub name: String,
    /// Its own.
    pub conditions: Vec<MatchCondition>,
    /// Why its webhook cannot be worked out.
    pub doubt: Option<&'static str>,
    pub(super) fails_closed: bool,
    pub(super) timeout_seconds: Option<u32>,
    pub(super) parts: classic::Parts,
    /// `None` for a classic policy.
    pub(super) cel: Option<Cel>,
}

pub(super) struct Cel {
    pub namespace_selector: Selector,
    pub object_selector: Selector,
    pub is_exact: bool,
    /// Kyverno passes its conditions to the API server only if that can compile them all.
    pub has_standard_conditions: bool,
    /// The requests that its conditions cannot spare.
    pub unspared: Option<&'static str>,
}

impl Policy {
    /// `None` for another kind, or for a policy that takes no part in admission.
    pub fn read(kind: &str, object: &Value) -> Result<Option<Self>, String> {
        let spec = &object["spec"];
        let settings = &spec["webhookConfiguration"];
        let either = |new: &'static str, old: &'static str| {
            [&settings[new], &spec[old]]
                .into_iter()
                .find(|value| !value.is_null())
        };
        let timeout = either("timeoutSeconds", "webhookTimeoutSeconds").and_then(Value::as_u64);
        let mut policy = Self {
            kind: kind.to_owned(),
            name: qualified_name(object),
            conditions: Vec::new(),
            doubt: None,
            fails_closed: either("failurePolicy", "failurePolicy")
                .is_none_or(|value| value != "Ignore"),
            timeout_seconds: timeout.map(|seconds| seconds.min(30) as u32),
            parts: Vec::new(),
            cel: None,
        };
        if matches!(kind, "ClusterPolicy" | "Policy") {
            policy.conditions = optional(&settings["matchConditions"])?;
            (policy.parts, policy.doubt) = classic::parts(spec, kind == "Policy")?;
        } else {
            policy.read_cel(object)?;
        }
        let is_off =
            spec["admission"] == false || spec["evaluation"]["admission"]["enabled"] == false;
        policy.parts.retain(|(.., rules)| !rules.is_empty());
        Ok((!is_off && !policy.parts.is_empty()).then_some(policy))
    }

    fn read_cel(&mut self, object: &Value) -> Result<(), String> {
        let (spec, constraints) = (&object["spec"], &object["spec"]["matchConstraints"]);
        self.conditions = optional(&spec["matchConditions"])?;
        self.parts = cel::parts(&self.kind, spec)?;
        let mut own = Cel {
            namespace_selector: optional(&constraints["namespaceSelector"])?,
            object_selector: optional(&constraints["objectSelector"])?,
            is_exact: constraints["matchPolicy"] == "Exact",
            has_standard_conditions: self
                .conditions
                .iter()
                .all(|one| cel::is_standard(&one.expression)),
            unspared: cel::unspared(spec),
        };
        let autogen = &spec["autogen"];
        let is_native = ["validatingAdmissionPolicy", "mutatingAdmissionPolicy"]
            .iter()
            .any(|kind| autogen[kind]["enabled"] == true);
        if is_native {
            self.doubt = Some(classic::MAY_BE_NATIVE);
        }
        if !own.has_standard_conditions {
            self.doubt = Some(
                "Kyverno gives the API server none of its match conditions unless all are plain Kubernetes CEL, and one may not be",
            );
        }
        // A generating policy has no failurePolicy, and always fails open.
        self.fails_closed &= !self.kind.ends_with("GeneratingPolicy");
        if self.kind.starts_with("Namespaced") {
            own.namespace_selector = Selector::default();
            match object["metadata"]["namespace"].as_str() {
                Some(namespace) => own.namespace_selector.match_expressions.push(Requirement {
                    key: NAME_LABEL.into(),
                    operator: "In".into(),
                    values: vec![namespace.into()],
                }),
                None => self.doubt = Some("it names no namespace"),
            }
        }
        self.cel = Some(own);
        Ok(())
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// Whether a condition added to it is sure to spare a write.
    pub fn passes_conditions_on(&self) -> bool {
        self.cel
            .as_ref()
            .is_none_or(|cel| cel.has_standard_conditions && cel.unspared.is_none())
    }
}

pub fn qualified_name(object: &Value) -> String {
    let parts = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
    Vec::from_iter(parts.into_iter().flatten()).join("/")
}
