//! The rules of a CEL policy, which names resources as a webhook does.

use serde_json::{Value, json};
use unwedge_core::admission::cel::{self, Expression};
use unwedge_core::model::Kind::{Mutating, Validating};
use unwedge_core::model::{Kind, Rule};

use super::classic::Parts;
use crate::json::{each, optional};

pub const KINDS: [&str; 8] = [
    "ValidatingPolicy",
    "NamespacedValidatingPolicy",
    "GeneratingPolicy",
    "NamespacedGeneratingPolicy",
    "MutatingPolicy",
    "NamespacedMutatingPolicy",
    "ImageValidatingPolicy",
    "NamespacedImageValidatingPolicy",
];

const VARIABLES: &str = "object oldObject namespaceObject request authorizer true false null";
const FUNCTIONS: &str =
    "has size orValue hasValue startsWith endsWith contains matches lowerAscii split string int";
/// Their second operand names a variable.
const MACROS: &str = "all exists exists_one filter map";

pub fn parts(policy_kind: &str, spec: &Value) -> Result<Parts, String> {
    let mut rules: Vec<Rule> = optional(&spec["matchConstraints"]["resourceRules"])?;
    if policy_kind.ends_with("GeneratingPolicy") {
        for rule in &mut rules {
            rule.operations = vec!["*".into()];
        }
    }
    let pins_digests = spec["validationConfigurations"]["mutateDigest"] != false;
    let webhooks: &[(Kind, &str)] = match policy_kind {
        "ValidatingPolicy" => &[(Validating, "vpol.validate")],
        "NamespacedValidatingPolicy" => &[(Validating, "nvpol.validate")],
        "GeneratingPolicy" => &[(Validating, "gpol.validate")],
        "NamespacedGeneratingPolicy" => &[(Validating, "ngpol.validate")],
        "MutatingPolicy" => &[(Mutating, "mpol.validate")],
        "NamespacedMutatingPolicy" => &[(Mutating, "nmpol.validate")],
        _ if !policy_kind.ends_with("ImageValidatingPolicy") => &[],
        _ if pins_digests => &[(Validating, "ivpol.validate"), (Mutating, "ivpol.mutate")],
        _ => &[(Validating, "ivpol.validate")],
    };
    Ok(webhooks
        .iter()
        .map(|&(kind, stem)| (kind, stem, rules.clone()))
        .collect())
}

/// The requests that go on failing at its webhook whatever its conditions say, as an expression.
pub fn unspared(spec: &Value) -> Option<&'static str> {
    let rules = &spec["matchConstraints"]["resourceRules"];
    let is_only_on_pods = rules[1].is_null() && rules[0]["resources"] == json!(["pods"]);
    let sees_deletions = each(&rules[0]["operations"]).any(|one| one == "DELETE" || one == "*");
    if spec["evaluation"]["synchronize"]["enabled"] == true {
        Some("request.operation != 'CREATE'")
    } else if is_only_on_pods && sees_deletions {
        // Kyverno puts a test of the object's kind before each condition, and a deletion has no object.
        Some("request.operation == 'DELETE'")
    } else {
        None
    }
}

/// Whether it surely uses nothing that Kyverno adds to CEL.
pub fn is_standard(expression: &str) -> bool {
    cel::parse(expression).is_some_and(|tree| uses_only_standard(&tree, &[]))
}

fn uses_only_standard(tree: &Expression, bound: &[&str]) -> bool {
    let is_among = |words: &str, name: &str| words.split(' ').any(|word| word == name);
    let all = |trees: &[Expression], bound: &[&str]| {
        trees.iter().all(|one| uses_only_standard(one, bound))
    };
    match tree {
        Expression::Text(_) | Expression::Number(_) => true,
        Expression::Name(name) => is_among(VARIABLES, name) || bound.contains(name),
        Expression::List(items) => all(items, bound),
        Expression::Apply(name, operands) => match operands.get(1) {
            Some(Expression::Name(variable)) if is_among(MACROS, name) => {
                all(operands, &[bound, &[variable]].concat())
            }
            _ => {
                let is_operator = *name == "in" || !name.starts_with(char::is_alphabetic);
                (is_operator || is_among(FUNCTIONS, name)) && all(operands, bound)
            }
        },
    }
}
