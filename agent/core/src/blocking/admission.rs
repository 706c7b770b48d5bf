//! One request as a match condition sees it, as far as it is known.

use super::{
    cel::{self, Value},
    rules::{Place, Request, split},
};
use crate::model::{Labels, MatchCondition, OPEN, User};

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
    /// Whether the owner's conditions let it reach their webhook. `None` if that cannot be told.
    pub fn meets(&self, conditions: &[MatchCondition]) -> Option<bool> {
        let mut owners = conditions.iter().filter(|one| one.name != OPEN).peekable();
        if owners.peek().is_none() {
            return Some(true);
        }
        let (request, object) = (self.request_value(), self.object_value());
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

    fn request_value(&self) -> Value {
        let (resource, subresource) = split(self.request.resource);
        let resource = Value::partial([
            ("group", self.request.group.into()),
            ("version", text(self.request.version)),
            ("resource", resource.into()),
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
            ("subResource", subresource.clone()),
            ("requestSubResource", subresource),
            ("namespace", self.namespace_value()),
            ("name", text(self.name)),
            ("userInfo", user),
            ("dryRun", Value::Bool(false)),
        ])
    }

    fn object_value(&self) -> Value {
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
        Value::partial([("metadata", Value::partial(metadata))])
    }

    fn namespace_value(&self) -> Value {
        match self.request.place {
            Place::Cluster => Value::Absent,
            Place::In(_) | Place::AnyNamespace => text(self.namespace),
        }
    }
}

fn text(known: Option<&str>) -> Value {
    known.map_or(Value::Unknown, Value::from)
}
