//! The value of a tree.

use std::collections::BTreeMap;
use std::rc::Rc;

use Value::{Absent, Bool, List, Map, Null, Number, Text, Unknown};

use super::parse::Expression;

/// Each `exists` or `all` inside another multiplies the work.
const MOST_VARIABLES: usize = 5;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Unknown,
    /// A field that is known not to be set.
    Absent,
    Null,
    Bool(bool),
    Number(i64),
    Text(&'a str),
    List(Rc<[Self]>),
    /// The second is what any other key holds.
    Map(Rc<[(&'a str, Self)]>, &'a Self),
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Text(text)
    }
}

impl From<Option<bool>> for Value<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Unknown, Bool)
    }
}

impl<'a> Value<'a> {
    /// An object of which only these fields are known.
    pub fn partial<const N: usize>(fields: [(&'a str, Self); N]) -> Self {
        Map(Rc::new(fields), &Unknown)
    }

    pub fn whole(entries: &'a BTreeMap<String, String>) -> Self {
        let entries = entries.iter().map(|(key, value)| (&**key, Text(value)));
        Map(entries.collect(), &Absent)
    }

    pub fn list(texts: impl IntoIterator<Item = &'a str>) -> Self {
        List(texts.into_iter().map(Self::from).collect())
    }

    pub(super) fn truth(&self) -> Option<bool> {
        match self {
            Bool(truth) => Some(*truth),
            _ => None,
        }
    }

    fn field(&self, key: &str) -> Self {
        match self {
            Map(fields, other) => {
                let found = fields.iter().find(|(name, _)| *name == key);
                found.map_or(*other, |(_, value)| value).clone()
            }
            _ => Unknown,
        }
    }

    fn is_set(&self) -> Option<bool> {
        match self {
            Unknown => None,
            Absent => Some(false),
            _ => Some(true),
        }
    }

    fn equals(&self, other: &Self) -> Option<bool> {
        match (self, other) {
            (Text(one), Text(other)) => Some(one == other),
            (Number(one), Number(other)) => Some(one == other),
            (Bool(one), Bool(other)) => Some(one == other),
            (Null, Null) => Some(true),
            (Null, Map(..)) | (Map(..), Null) => Some(false),
            _ => None,
        }
    }
}

pub fn evaluate<'a>(expression: &Expression<'a>, variables: &[(&str, &Value<'a>)]) -> Value<'a> {
    match expression {
        Expression::Name("true") => Bool(true),
        Expression::Name("false") => Bool(false),
        Expression::Name("null") => Null,
        Expression::Name(name) => {
            let bound = variables.iter().rev().find(|(known, _)| known == name);
            bound.map_or(Unknown, |(_, value)| (*value).clone())
        }
        Expression::Text(text) => (*text).into(),
        Expression::Number(number) => Number(*number),
        Expression::List(items) => {
            List(items.iter().map(|item| evaluate(item, variables)).collect())
        }
        Expression::Apply(name @ ("exists" | "all"), operands) => {
            quantify(*name == "exists", operands, variables).into()
        }
        Expression::Apply(name, operands) => {
            let values: Vec<Value> = operands
                .iter()
                .map(|one| evaluate(one, variables))
                .collect();
            apply(name, &values)
        }
    }
}

fn quantify(decisive: bool, operands: &[Expression], variables: &[(&str, &Value)]) -> Option<bool> {
    let [range, Expression::Name(name), test] = operands else {
        return None;
    };
    let List(items) = evaluate(range, variables) else {
        return None;
    };
    if variables.len() >= MOST_VARIABLES {
        return None;
    }
    let passes = |item| evaluate(test, &[variables, &[(*name, item)]].concat()).truth();
    combine(decisive, items.iter().map(passes))
}

fn apply<'a>(name: &str, values: &[Value<'a>]) -> Value<'a> {
    match (name, values) {
        ("||", _) => combine(true, values.iter().map(Value::truth)).into(),
        ("&&", _) => combine(false, values.iter().map(Value::truth)).into(),
        ("!", [Bool(truth)]) => Bool(!truth),
        ("?", [Bool(true), chosen, _] | [Bool(false), _, chosen]) => chosen.clone(),
        (".?", [Absent, _]) => Absent,
        ("." | ".?", [object, Text(key)]) => object.field(key),
        ("has" | "hasValue", [value]) => value.is_set().into(),
        ("orValue", [Absent, value] | [value, _]) => value.clone(),
        ("==", [one, other]) => one.equals(other).into(),
        ("!=", [one, other]) => one.equals(other).map(|equal| !equal).into(),
        ("<", [Number(one), Number(other)]) | (">", [Number(other), Number(one)]) => {
            Bool(one < other)
        }
        ("<=", [Number(one), Number(other)]) | (">=", [Number(other), Number(one)]) => {
            Bool(one <= other)
        }
        ("in", [value, List(items)]) => {
            combine(true, items.iter().map(|item| item.equals(value))).into()
        }
        ("in", [Text(key), map @ Map(..)]) => map.field(key).is_set().into(),
        ("size", [List(items)]) => items.len().try_into().map_or(Unknown, Number),
        ("startsWith", [Text(text), Text(part)]) => Bool(text.starts_with(part)),
        ("endsWith", [Text(text), Text(part)]) => Bool(text.ends_with(part)),
        ("contains", [Text(text), Text(part)]) => Bool(text.contains(part)),
        _ => Unknown,
    }
}

/// One decisive value outweighs any that is unknown.
fn combine(decisive: bool, truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
