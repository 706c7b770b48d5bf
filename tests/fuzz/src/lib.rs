//! What must hold for any input, for each parser. The fuzzer and the seeded tests both run these.

mod replies;
mod stored;

use std::path::Path;
use std::time::Duration;

use unwedge::args;
use unwedge::check::assessment::Risk;
use unwedge::check::manifests::Manifests;
use unwedge::check::{metrics, risk};
use unwedge::install::talos::{self, Dialect};
use unwedge::install::{secrets, talos_patch};
use unwedge::report::audit_logs;
use unwedge::status::services::{map_dump, table};
use unwedge_core::admission::request::Admission;
use unwedge_core::admission::rules::{Place, Request};
use unwedge_core::model::{Exemption, Glob, Kind, MatchCondition, Namespace, World};
use unwedge_daemon::issuer::mint::{Terms, mint};
use unwedge_daemon::lines::Lines;
use unwedge_daemon::log::text;
use unwedge_daemon::observe::evidence::{self, Evidence};
use unwedge_daemon::observe::log_lines::LogParser;
use unwedge_daemon::observe::{audit, bpf, events, faults};
use unwedge_daemon::resources::cilium;
use unwedge_daemon::resources::configurations::{Listed, Wire};
use unwedge_kube::access::Server;
use unwedge_kube::file::yaml_documents;
use unwedge_kube::kubeconfig::{File, Overrides};
use unwedge_kube::proxy::Proxy;
use unwedge_kube::tls;

/// Inside the life of the certificates in the seeds.
const NOW: i64 = 1_800_000_000;

pub type Check = fn(&[u8]);

pub const ALL: [(&str, Check); 13] = [
    ("history", stored::history),
    ("annotation", stored::annotation),
    ("reply", replies::reply),
    ("audit", audit),
    ("condition", condition),
    ("manifests", manifests),
    ("log", log),
    ("event", event),
    ("bpftool", bpftool),
    ("configuration", configuration),
    ("kubeconfig", kubeconfig),
    ("secrets", secrets),
    ("argument", argument),
];

fn assert_bounded(evidence: &Evidence) {
    let (name, text) = match evidence {
        Evidence::FailedCall { callee, cause } => (callee.webhook.as_str(), cause),
        Evidence::Denial { webhook, message } => (webhook.as_str(), message),
        Evidence::Lookalike(_, text) => ("x", text),
    };
    assert!(
        (1..=253).contains(&name.len())
            && text::escape(name) == name
            && text.chars().count() <= 203
    );
}

/// How the bytes are cut into reads makes no difference.
fn log(input: &[u8]) {
    let read = |size: usize| {
        let (mut parser, mut found) = (LogParser::default(), Vec::new());
        input.chunks(size).for_each(|chunk| {
            parser.feed(chunk, |evidence, origin, time| {
                found.push((evidence, origin, time))
            })
        });
        found
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1 + input.len() % 13));
    whole
        .iter()
        .for_each(|(evidence, ..)| assert_bounded(evidence));

    let mut lines = Vec::new();
    Lines::new(9).feed(input, |line| lines.push(line.to_vec()));
    let expected = input
        .split_inclusive(|byte| *byte == b'\n')
        .filter_map(|line| line.strip_suffix(b"\n"));
    assert!(
        lines
            .iter()
            .map(Vec::as_slice)
            .eq(expected.map(|line| &line[..line.len().min(9)]))
    );
}

fn event(input: &[u8]) {
    let message = String::from_utf8_lossy(input);
    let direct = evidence::in_client_error(&message);
    let read = |line: &[u8]| {
        Some(
            events::read_watch_line(line)
                .ok()?
                .map(|(evidence, _)| evidence),
        )
    };
    direct
        .iter()
        .chain(&read(input).flatten())
        .for_each(assert_bounded);
    if let Some(Evidence::FailedCall { callee, cause }) = &direct {
        faults::of_call(callee, cause);
    }
    let _ = (
        faults::is_internal(&message),
        faults::begins_as_internal(&message),
    );
    let wrapped = serde_json::json!({"type": "ADDED", "object": {"message": message}}).to_string();
    assert_eq!(read(wrapped.as_bytes()), Some(direct));
    assert!(metrics::in_metric(&message).is_none_or(|(name, ..)| message.contains(name)));
}

fn bpftool(input: &[u8]) {
    // An answer for no key would have the same batch run for ever.
    assert!(!bpf::read_lookups(input).is_ok_and(|found| found.is_empty()));
    let entries = map_dump::read_dump(input, |key, value| {
        table::decode_key(key).zip(cilium::ServiceValue::decode(value))
    });
    let (entries, backends) = (
        entries.unwrap_or_default(),
        map_dump::read_dump(input, table::decode_backend).unwrap_or_default(),
    );
    assert!(
        entries
            .keys()
            .all(|key| table::decode_key(&key.encode()) == Some(*key))
    );
    assert!(
        table::join(&entries, &backends)
            .iter()
            .all(|service| service.port != 0)
    );
}

fn configuration(input: &[u8]) {
    let Ok(wire) = serde_json::from_slice::<Wire>(input) else {
        return;
    };
    let config = match wire.classify(Kind::Validating) {
        Listed::Configuration(config) => config,
        Listed::Backup(backup) => backup.original,
        Listed::Ledger(ledger) => {
            stored::assert_round_trip(&ledger.contents);
            return;
        }
    };
    stored::assert_round_trip(&config.record);
    assert_every_risk_has_a_fix(&World {
        configurations: vec![config.clone()],
        ..World::default()
    });
    for webhook in &config.webhooks {
        // Whatever is read back from a condition is safe to write into another.
        if let Some(exemption) = webhook
            .condition()
            .and_then(|text| Exemption::of_released_text(text))
        {
            let is_plain = |name: &Namespace| !name.as_str().contains(['\'', '\\', ']']);
            assert!(exemption.namespaces.iter().all(is_plain));
        }
    }
}

fn assert_every_risk_has_a_fix(world: &World) {
    let webhooks = Vec::from_iter(world.webhooks().map(|placed| placed.webhook));
    for (placed, forecast) in world.webhooks().zip(risk::forecast(&webhooks, &[], world)) {
        for risk in [&forecast.cold_start, &forecast.drain]
            .into_iter()
            .flatten()
        {
            assert!(!Risk::of(risk, &risk.fix, placed).fix.is_empty());
        }
    }
}

fn manifests(input: &[u8]) {
    let mut manifests = Manifests::default();
    match manifests.read("input", input).unwrap() {
        Ok(()) => manifests
            .describe(None, &[])
            .iter()
            .for_each(|described| assert_every_risk_has_a_fix(&described.world)),
        Err(error) => assert!(
            error.to_string().starts_with("input:") && error.to_string().chars().count() < 500
        ),
    }
}

/// An expression that can be evaluated has the opposite value under a `!`.
fn condition(input: &[u8]) {
    let expression = String::from_utf8_lossy(input);
    let request = Request {
        operation: "CREATE",
        group: "",
        version: Some("v1"),
        resource: "pods",
        place: Place::Cluster,
    };
    let admission = Admission {
        request,
        user: None,
        namespace: Some("shop"),
        name: Some("web"),
        labels: None,
    };
    let meets = |expression: String| {
        admission.meets(&[MatchCondition {
            name: "any".into(),
            expression: expression.into(),
        }])
    };
    if let (Some(plain), Some(negated)) = (
        meets(expression.to_string()),
        meets(format!("!({expression}\n)")),
    ) {
        assert_ne!(plain, negated);
    }
}

fn audit(input: &[u8]) {
    if let Ok(line) = serde_json::from_slice::<audit::Line>(input) {
        line.refusal()
            .iter()
            .for_each(|(evidence, _)| assert_bounded(evidence));
        let _ = (
            line.times(),
            audit_logs::admitted_write(&line),
            audit_logs::seen_by(&line),
        );
    }
}

fn kubeconfig(input: &[u8]) {
    // A path in the input could name any file on this machine.
    let names_a_file = |user: &serde_json::Value| {
        [
            "\"certificate-authority\"",
            "\"client-certificate\"",
            "\"client-key\"",
            "\"tokenFile\"",
        ]
        .iter()
        .any(|key| user.to_string().contains(key))
    };
    let Ok(file) = File::parse(input, Path::new("/nonexistent")) else {
        return;
    };
    if yaml_documents(input).is_ok_and(|documents| !documents.iter().any(names_a_file))
        && let Ok(access) = Overrides::default().resolve(&[file])
    {
        assert!(!access.credential.is_empty() || access.plugin.is_some());
        let _ = tls::credential_expiry(&access.credential);
        if let Some(authority) = &access.authority {
            let _ = tls::client_config(Some(authority), access.credential.identity.as_ref(), NOW);
        }
    }
}

fn secrets(input: &[u8]) {
    mints(input);
}

/// Whether a credential was minted. One that is must load, and be valid for the time asked.
pub fn mints(input: &[u8]) -> bool {
    let lifetime = Duration::from_secs(60);
    let minted = match secrets::authority(input)
        .map_err(|error| error.to_string())
        .and_then(|authority| {
            mint(&authority, NOW, &Terms::lasting(lifetime)).map_err(|error| error.to_string())
        }) {
        Ok(minted) => minted,
        Err(error) => {
            assert!(error.chars().count() < 300);
            return false;
        }
    };
    let file = File::parse(minted.kubeconfig.as_bytes(), Path::new("")).unwrap();
    let access = Overrides::default().resolve(&[file]).unwrap();
    tls::certified_key(access.credential.identity.as_ref().unwrap(), "client", NOW).unwrap();
    assert_eq!(
        tls::credential_expiry(&access.credential),
        Some(minted.expiry)
    );
    assert!(minted.expiry <= NOW + 60);
    true
}

fn argument(input: &[u8]) {
    let word = String::from_utf8_lossy(input).into_owned();
    assert!(!text::escape(&word).contains(char::is_control));
    if let Ok(duration) = args::duration(&word) {
        assert!(args::duration(&text::span(duration)).is_ok_and(|rounded| rounded <= duration));
    }
    if let Ok(glob) = word.parse::<Glob>() {
        assert!(glob.matches(&word.trim().to_ascii_lowercase().replace(['*', '?'], "x")));
    }
    if let Ok(namespace) = word.parse::<Namespace>() {
        assert!(!namespace.as_str().contains(['\'', '\\', '/', ' ']));
    }
    if let Ok(server) = Server::parse(&word, None) {
        assert!(!server.host.is_empty() && !server.prefix.ends_with('/'));
    }
    // The address is printed in errors, so no part of a login may be left in it.
    if let Some(proxy) = Proxy::parse(&word) {
        assert!(!proxy.address.contains(['@', '/', ' ']));
    }
    // Whatever is accepted comes out of the patch as it went in.
    let flags = ["--node-name".to_owned(), word.clone()];
    for (settings, pointer) in [
        (talos_patch::settings(&word, &[]), "image"),
        (talos_patch::settings("image", &flags), "args/4"),
    ] {
        let Ok(settings) = settings else { continue };
        let patch: Vec<serde_json::Value> = yaml_documents(
            talos::rescue(&settings)
                .render(Dialect::Fields)
                .unwrap()
                .as_bytes(),
        )
        .unwrap();
        assert_eq!(
            patch[0]
                .pointer(&format!("/machine/pods/0/spec/containers/0/{pointer}"))
                .unwrap(),
            &word
        );
    }
}
