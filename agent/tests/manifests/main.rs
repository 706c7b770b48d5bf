//! `check -f`, on manifests as people and their tools write them.

#![expect(
    clippy::disallowed_methods,
    reason = "a test writes the files that the agent reads"
)]

mod engines;
mod kyverno;
mod rbac;
mod size;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

/// It leaves out all that the API server has a default for, and blocks its own pods.
const POLICY: &str = "\
# Source: policy/templates/webhook.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: policy
  annotations:
webhooks:
- name: pods.policy.test
  clientConfig:
    service: {namespace: policy, name: front}
  rules:
  - {operations: [CREATE], apiGroups: [''], apiVersions: [v1], resources: [pods]}
";

const BACKEND: &str = "\
apiVersion: v1
kind: Service
metadata: {name: front}
spec: {selector: {app: policy}, ports: [{port: 443}]}
--- # the workload
apiVersion: apps/v1
kind: Deployment
metadata: {name: policy}
spec:
  selector: {matchLabels: {app: policy}}
  template: {metadata: {labels: {app: policy, tier: control}}}
";

/// Checks its exit code, and returns all that it printed.
#[track_caller]
fn check(arguments: &[&str], input: impl AsRef<[u8]>, code: i32) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
    command
        .arg("check")
        .args(arguments)
        .env("KUBECONFIG", "/nonexistent");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

#[track_caller]
fn first_row(input: &str, code: i32) -> Value {
    parsed(&check(&["-f", "-", "-o", "json"], input, code))[0]["webhooks"][0].clone()
}

#[track_caller]
fn strict_report(objects: &[Value], code: i32) -> Value {
    let list = json!({"kind": "List", "items": objects}).to_string();
    parsed(&check(&["-f", "-", "--strict", "-o", "json"], list, code)).remove(0)
}

fn parsed(text: &str) -> Vec<Value> {
    unwedge_kube::file::yaml_documents(text.as_bytes()).unwrap()
}

fn policy_with(lines: &str) -> String {
    format!("{POLICY}{lines}\n---\n{BACKEND}")
}

#[test]
fn every_way_to_write_them_gives_the_same_report() {
    let plain = policy_with("");
    let expected = check(&["-f", "-"], &plain, 1);
    assert!(
        expected.contains("would stop at: create pods in policy"),
        "{expected}"
    );

    let list = json!({"apiVersion": "v1", "kind": "List", "items": parsed(&plain)});
    let other = "apiVersion: serving.knative.dev/v1\nkind: Service\nmetadata: {name: front}\nspec: {ports: 1}";
    let utf16 = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms = [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("---\n---\n# nothing\n---\n{plain}...\n---\n{other}"),
        format!("{list:#}"),
        parsed(&plain)
            .iter()
            .map(|one| format!("{one:#}\n"))
            .collect(),
        format!("apiVersion: v1\nkind: List\nitems: {}", list["items"]),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(check(&["-f", "-"], form, 1), expected);
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("templates")).unwrap();
    for (name, text) in [
        ("webhook.YML", POLICY),
        ("templates/backend.yaml", BACKEND),
        ("NOTES.txt", "{{"),
    ] {
        std::fs::write(folder.path().join(Path::new(name)), text).unwrap();
    }
    assert_eq!(
        check(&["-f", folder.path().to_str().unwrap()], "", 1),
        expected
    );
    let [json, yaml] =
        ["json", "yaml"].map(|format| parsed(&check(&["-f", "-", "-o", format], &plain, 1)));
    assert_eq!(json, yaml);
}

#[test]
fn what_cannot_be_judged_is_named_and_never_passes() {
    for (input, cause) in [
        (format!("{BACKEND}---\nkind: [\n"), "standard input:12"),
        (
            format!("{BACKEND}---\n{}", POLICY.replace("resources", "resource")),
            "standard input:12",
        ),
        (POLICY.replace("k8s.io/v1", "k8s.io/v1beta1"), "apiVersion"),
        (
            policy_with("  failurePolicy: fail"),
            "neither Fail nor Ignore",
        ),
        (
            policy_with("  namespaceSelector: all"),
            "ValidatingWebhookConfiguration policy",
        ),
        (String::new(), "no Kubernetes object"),
        ("Error: chart not found\n".into(), "no Kubernetes object"),
    ] {
        let text = check(&["-f", "-"], input, 3);
        assert!(text.contains(cause), "{text}");
    }
    assert!(check(&["-f", "/dev/zero"], "", 3).contains("larger than 128 MiB"));
    assert!(check(&["-f", "/nonexistent.yaml"], "", 3).contains("/nonexistent.yaml"));
}

#[test]
fn labels_and_conditions_are_judged_and_the_unknown_is_no_failure() {
    let strict = ["-f", "-", "--strict"];
    // As an injector does, it takes only pods that ask for it.
    for sparing in [
        "  namespaceSelector: {matchLabels: {inject: enabled}}",
        "  objectSelector: {matchLabels: {inject: enabled}}",
        "  matchConditions: [{name: a, expression: \"!(request.namespace in ['policy', 'kube-system'])\"}]",
    ] {
        let row = first_row(&policy_with(sparing), 0);
        assert!(
            row["coldStart"].is_null() && row["coldStartUnknown"].is_null(),
            "{row}"
        );
        check(&strict, policy_with(sparing), 0);
    }
    let by_label = first_row(
        &policy_with("  objectSelector: {matchLabels: {tier: control}}"),
        1,
    );
    assert_eq!(by_label["coldStart"]["write"], "create pods in policy");

    let opaque = policy_with(
        "  matchConditions: [{name: a, expression: \"authorizer.path('/').check('get').allowed()\"}]",
    );
    assert_eq!(first_row(&opaque, 0)["coldStart"]["certain"], false);
    assert!(check(&strict, opaque, 0).contains("unknown"));
}

#[test]
fn findings_can_be_chosen_and_accepted() {
    let both = policy_with(&format!("---\n{}", POLICY.replace("policy", "mesh")));
    assert!(!check(&["-f", "-", "mesh"], &both, 1).contains("pods.policy.test"));
    assert!(check(&["-f", "-", "--ignore=mesh"], &both, 1).contains("Ignored: pods.mesh.test"));
    check(
        &["-f", "-", "--ignore=mesh,pods.policy.*", "--strict"],
        &both,
        0,
    );
    assert!(check(&["-f", "-", "mseh"], &both, 2).contains("mseh"));
    assert!(check(&["-f", "-", "--protect=mesh"], &both, 1).contains("protected"));
}

#[test]
fn a_fix_is_worded_for_whatever_writes_the_configuration() {
    for (label, advice) in [
        (
            "webhook.kyverno.io/managed-by: kyverno",
            "config.webhooks.namespaceSelector",
        ),
        (
            "gatekeeper.sh/system: 'yes', app.kubernetes.io/managed-by: Helm",
            "validatingWebhookExemptNamespacesLabels",
        ),
        (
            "app.kubernetes.io/managed-by: Helm",
            "in the values of its chart",
        ),
    ] {
        let labelled = policy_with("").replace("  annotations:", &format!("  labels: {{{label}}}"));
        let risk = &first_row(&labelled, 1)["coldStart"];
        assert!(
            risk["ownerFix"].as_str().unwrap().contains(advice),
            "{risk}"
        );
    }
}

#[test]
fn names_stay_text() {
    let page = check(
        &["-f", "-", "-o", "wide"],
        POLICY.replace("pods.policy.test", r#""a\e[2J\nOK: b""#),
        1,
    );
    assert!(!page.contains('\u{1b}') && !page.contains("\nOK"), "{page}");
}
