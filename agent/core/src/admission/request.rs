//! One request as a match condition sees it, as far as it is known.

use super::cel::{self, Value};
use super::rules::{self, Match, Place, Request, split};
use super::{writers, writes};
use crate::model::{Labels, MatchCondition, OPEN, User, Webhook};

#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    pub request: Request<'a>,
    pub user: Option<&'a User>,
    /// `None` outside any namespace, or in an unknown one. A Namespace is in itself.
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
    /// The object's.
    pub labels: Option<&'a Labels>,
}

impl Admission<'_> {
    /// By the object selector and the owner's conditions, for a request that fits the rules, and whose user
    /// is only known to be one of the usual ones.
    pub fn certainty(&self, webhook: &Webhook) -> Match {
        let by_object = rules::by_object(webhook, self.labels);
        let conditions = &webhook.match_conditions;
        if let Some(meets) = self.meets(conditions) {
            return if meets { by_object } else { Match::No };
        }
        let users = writers::of(&self.request, self.namespace);
        let all_say = |answer: bool| {
            let says = |user| {
                Admission {
                    user: Some(user),
                    ..*self
                }
                .meets(conditions)
                    == Some(answer)
            };
            !users.is_empty() && users.iter().all(says)
        };
        let may_read_the_object = |condition: &MatchCondition| {
            let is_open = self.meets(std::slice::from_ref(condition)).is_none();
            is_open
                && ["object", "oldObject", "namespace"]
                    .iter()
                    .any(|word| condition.expression.contains(word))
        };
        by_object.min(if all_say(true) {
            Match::Certain
        } else if all_say(false) {
            Match::Unlikely
        } else if conditions.iter().any(may_read_the_object) {
            Match::Maybe
        } else {
            Match::Likely
        })
    }

    /// Whether the owner's conditions let it reach their webhook. `None` if that cannot be told.
    pub fn meets(&self, conditions: &[MatchCondition]) -> Option<bool> {
        self.meets_as(false, conditions)
    }

    /// The same, if it were a dry run.
    pub fn meets_as_dry_run(&self, conditions: &[MatchCondition]) -> Option<bool> {
        self.meets_as(true, conditions)
    }

    fn meets_as(&self, is_dry_run: bool, conditions: &[MatchCondition]) -> Option<bool> {
        let mut owners = conditions.iter().filter(|one| one.name != OPEN).peekable();
        if owners.peek().is_none() {
            return Some(true);
        }
        let api_version = self.api_version();
        let request = self.request_value(is_dry_run);
        let object = self.object_value(api_version.as_deref());
        let (new, old) = match self.request.operation {
            "CREATE" => (&object, &Value::Null),
            "UPDATE" => (&object, &object),
            "DELETE" => (&Value::Null, &object),
            _ => (&Value::Unknown, &Value::Null),
        };
        let variables = [("request", &request), ("object", new), ("oldObject", old)];
        let mut result = Some(true);
        for condition in owners {
            match cel::holds(&condition.expression, &variables) {
                Some(false) => return Some(false),
                Some(true) => {}
                None => result = None,
            }
        }
        result
    }

    fn request_value(&self, is_dry_run: bool) -> Value<'_> {
        let (resource, subresource) = split(self.request.resource);
        let resource = Value::partial([
            ("group", self.request.group.into()),
            ("version", text(self.request.version)),
            ("resource", resource.into()),
        ]);
        // A subresource may carry another kind, as an eviction does.
        let is_own_kind = matches!(subresource, "" | "status");
        let kind = Value::partial([
            ("group", text(is_own_kind.then_some(self.request.group))),
            ("kind", text(writes::kind_of(self.request.resource))),
        ]);
        let subresource = match subresource {
            "" => Value::Absent,
            name => name.into(),
        };
        let user = self.user.map_or(Value::Unknown, |user| {
            Value::partial([
                ("username", user.name.as_str().into()),
                (
                    "groups",
                    Value::list(user.groups.iter().map(String::as_str)),
                ),
            ])
        });
        Value::partial([
            ("operation", self.request.operation.into()),
            ("resource", resource.clone()),
            ("requestResource", resource),
            ("kind", kind.clone()),
            ("requestKind", kind),
            ("subResource", subresource.clone()),
            ("requestSubResource", subresource),
            ("namespace", self.namespace_value()),
            ("name", text(self.name)),
            ("userInfo", user),
            ("dryRun", Value::Bool(is_dry_run)),
        ])
    }

    fn api_version(&self) -> Option<String> {
        let is_own_kind = matches!(split(self.request.resource).1, "" | "status");
        let version = self.request.version.filter(|_| is_own_kind)?;
        Some(match self.request.group {
            "" => version.to_owned(),
            group => [group, version].join("/"),
        })
    }

    fn object_value<'a>(&'a self, api_version: Option<&'a str>) -> Value<'a> {
        let labels = match self.labels {
            Some(labels) if labels.is_empty() => Value::Absent,
            Some(labels) => Value::whole(labels),
            None => Value::Unknown,
        };
        let namespace = match self.request.resource {
            "namespaces" => Value::Absent,
            _ => self.namespace_value(),
        };
        let metadata = [
            ("name", text(self.name)),
            ("namespace", namespace),
            ("labels", labels),
        ];
        Value::partial([
            ("apiVersion", text(api_version)),
            ("kind", text(writes::kind_of(self.request.resource))),
            ("metadata", Value::partial(metadata)),
        ])
    }

    fn namespace_value(&self) -> Value<'_> {
        match self.request.place {
            Place::Cluster => Value::Absent,
            Place::In(_) | Place::AnyNamespace => text(self.namespace),
        }
    }
}

fn text(known: Option<&str>) -> Value<'_> {
    known.map_or(Value::Unknown, Value::from)
}
