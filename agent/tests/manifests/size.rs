//! Large input, and input that grows as it is read. The benchmark has the times.

use crate::{POLICY, check, parsed};

#[test]
fn an_anchor_can_be_used_often_but_not_without_bound() {
    let fields = String::from_iter((0..500).map(|number| format!("k{number}: v, ")));
    let often = format!(
        "kind: Other\nsha: 1e9999\nbase: &base {{{fields}}}\nuses:\n{}",
        "- {<<: *base}\n- *base\n".repeat(100)
    );
    assert_eq!(
        check(&["-f", "-"], format!("{often}---\n{POLICY}"), 1),
        check(&["-f", "-"], POLICY, 1)
    );

    let level = |level: usize| {
        format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(10)
        )
    };
    let bomb = format!(
        "kind: Other\na0: &a0 x\n{}",
        String::from_iter((1..12).map(level))
    );
    assert!(check(&["-f", "-"], bomb, 3).contains("standard input:1"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let products = |count: usize| {
        String::from_iter(
            (0..count).map(|number| POLICY.replace("policy", &format!("p{number}")) + "---\n"),
        )
    };
    let large = format!(r#"{{"kind": "Service", "a": "{}"}}"#, "a".repeat(8 << 20));
    for (input, cause) in [
        (products(2001), "more than 2000 backends"),
        (large, "larger than 8 MiB"),
        ("[".repeat(100_000) + &"]".repeat(100_000), "nested"),
    ] {
        let text = check(&["-f", "-"], input, 3);
        assert!(text.contains(cause), "{text}");
    }

    let report = parsed(&check(&["-f", "-", "-o", "json", "p0"], products(40), 1));
    assert!(
        report[0]["webhooks"][0]["coldStart"]["fix"]
            .to_string()
            .contains("check again afterwards")
    );
}
