//! The common forms of CEL, in three values: true, false, and unknown.
//!
//! [`parse`] reads logic, comparisons, `in`, fields, lists, `has`, `size`, `exists`, `all` and the tests on
//! strings. Whatever else an expression uses, and whatever would be an error in the API server, is unknown.
//! So an answer is never wrong, only absent.

mod evaluate;
mod parse;

pub use evaluate::Value;
pub use parse::{Expression, parse};

/// `variables` holds `request`, `object` and `oldObject`.
pub fn holds(expression: &str, variables: &[(&str, &Value)]) -> Option<bool> {
    evaluate::evaluate(&parse(expression)?, variables).truth()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_decides_nothing() {
        let request = Value::partial([
            ("name", "web".into()),
            ("groups", Value::list(["a", "system:nodes"])),
            ("namespace", Value::Absent),
        ]);
        for (expression, expected) in [
            ("request.name == \"web\" // A comment.", Some(true)),
            ("!('system:nodes' in request.groups)", Some(false)),
            (
                "request.groups.exists(g, g.startsWith('system:'))",
                Some(true),
            ),
            ("request.groups.all(g, g.endsWith('s'))", Some(false)),
            ("has(request.namespace)", Some(false)),
            ("request.?namespace.orValue('') != 'x'", Some(true)),
            (
                "size(request.groups) > 1 ? request['name'].contains('e') : false",
                Some(true),
            ),
            ("request.namespace == 'x'", None),
            ("has(request.uid)", None),
            ("request.uid == 'x' || request.name == 'web'", Some(true)),
            ("request.uid == 'x' && request.name == 'web'", None),
            ("request.name.matches('w.*') && false", Some(false)),
            ("'x' in [request.uid, 'y']", None),
            ("request == request", None),
            ("request.name == '\\x77eb'", None),
            ("true true", None),
            (&"(".repeat(3000), None),
        ] {
            assert_eq!(
                holds(expression, &[("request", &request)]),
                expected,
                "{expression}"
            );
        }
    }
}
